import { createHash, randomBytes, randomUUID } from 'node:crypto';
import { statSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus, loadavg } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import { openCore } from '../src/app/core.js';
import { loadConfig } from '../src/config/load.js';
import { newLineage, newSerial } from '../src/pki/serial.js';
import { DAY, MINUTE } from '../src/runtime/time.js';
import { removeScratch, scratch } from '../test/support/directory.js';
import { startPostgres } from '../test/support/postgres.js';
import { measureCommand } from './command.js';
import { generateFleet } from './fleet.js';
import { printTable, whole } from './report.js';

// Times the built `backup`, `restore` and `migrate` on a generated CA, and checks each copy against the original:
// `npm run bench:backup -- --machines 100000 --certificates 1000000`.

const { values } = parseArgs({
  options: { machines: { type: 'string', default: '100000' }, certificates: { type: 'string', default: '1000000' } },
});
const [machines, certificates] = [Number(values.machines), Number(values.certificates)];
const TARGET = { wall: MINUTE, peakRss: 250 };
const FLEET_KINDS = ['enrolment', 'latest-certificate', 'renewals'];

const directory = scratch();
const postgres = await startPostgres();

function place(name: string, store: object = { type: 'sqlite' }) {
  const [config, settings] = [join(directory, `${name}.json`), { dataDir: join(directory, name), store }];
  writeFileSync(config, JSON.stringify(settings));
  const open = async () => openCore(await loadConfig({ ...settings, log: { level: 'silent' } }));
  return { config, dataDir: settings.dataDir, open };
}
type Place = ReturnType<typeof place>;

const inPostgres = async (name: string) => place(name, { type: 'postgres', url: await postgres.database() });

/** The machines renew in turn. */
async function generateLedger({ open }: Place) {
  const { ledger, close } = await open();
  const hex = (octets: number) => randomBytes(octets).toString('hex');
  const [start, issuerKeyId, lineages] = [Date.now() - DAY, hex(20), Array.from({ length: machines }, newLineage)];
  function entry(index: number) {
    const [issuedAt, lineage] = [start + Math.floor((index * DAY) / certificates), lineages[index % machines]];
    const id = `spiffe://cluster.local/vm/host-${index % machines}`;
    const certificate = { serial: newSerial(issuedAt, lineage), id, hosts: [], issuedAt, notAfter: issuedAt + DAY };
    const request = { verifier: 'client-certificate', principal: id, requestId: randomUUID() };
    return { ...certificate, keyType: 'P-256', keyHash: hex(32), lineage, issuerKeyId, epoch: 1, ...request };
  }
  for (let done = 0; done < certificates; done += 10_000) {
    await ledger.append(Array.from({ length: Math.min(10_000, certificates - done) }, (_, n) => entry(done + n)));
  }
  await close();
}

/** Of the fleet and the ledger, read without the code that copies them. */
async function fingerprint({ open }: Place) {
  const { store, ledger, close } = await open();
  const hash = createHash('sha256');
  for (const kind of FLEET_KINDS) for (const { name, value } of await store.list(kind)) hash.update(name + value);
  for await (const batch of ledger.scan()) hash.update(JSON.stringify(batch));
  await close();
  return hash.digest('hex');
}

try {
  const original = place('original');
  await generateFleet(original.dataDir, machines);
  await generateLedger(original);
  const expected = await fingerprint(original);
  const [passphrase, file] = [join(directory, 'passphrase'), join(directory, 'ca.backup')];
  writeFileSync(passphrase, randomUUID());

  const rows: string[][] = [];
  async function run(store: string, at: Place, ...args: string[]) {
    const [command] = args;
    if (command !== 'migrate') args.push('--passphrase-file', passphrase);
    const { wall, cpu, peakRss } = measureCommand([...args, '--config', at.config]);
    const result = wall < TARGET.wall && peakRss < TARGET.peakRss ? 'met' : '**missed**';
    const seconds = [wall, cpu].map((time) => (time / 1000).toFixed(1));
    rows.push([`\`${command}\``, store, ...seconds, whole(peakRss), loadavg()[0].toFixed(1), result]);
    if (command !== 'backup' && (await fingerprint(at)) !== expected) {
      throw new Error(`after ${command} (${store}), the copy differs from the original`);
    }
  }

  const [migrated, fromPostgres] = [await inPostgres('migrated'), join(directory, 'postgres.backup')];
  await run('SQLite', original, 'backup', '--out', file);
  await run('SQLite', place('restored'), 'restore', '--from', file);
  await run('SQLite to PostgreSQL', migrated, 'migrate', '--from', original.config);
  await run('PostgreSQL', migrated, 'backup', '--out', fromPostgres);
  await run('PostgreSQL', await inPostgres('restored-postgres'), 'restore', '--from', fromPostgres);

  console.log(`Node ${process.version}, ${availableParallelism()} cores of ${cpus()[0].model}`);
  console.log(`The backup is ${whole(statSync(file).size / 1e6)} MB, and every copy equals the original.`);
  printTable(
    `${whole(machines)} machines and ${whole(certificates)} ledger rows, in a minute and ${TARGET.peakRss} MB`,
    ['Command', 'Store', 'Wall, s', 'CPU, s', 'Peak RSS, MB', 'Load average', 'Result'],
    rows,
  );
} finally {
  await postgres.stop();
  removeScratch();
}
