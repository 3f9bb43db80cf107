import { spawnSync } from 'node:child_process';
import { randomBytes, randomUUID } from 'node:crypto';
import { mkdtempSync, rmSync, writeFileSync } from 'node:fs';
import { availableParallelism, cpus, loadavg, tmpdir } from 'node:os';
import { join } from 'node:path';
import { parseArgs } from 'node:util';
import Database from 'better-sqlite3';
import { openCore } from '../src/app/core.js';
import { ensureRecord } from '../src/ca/continuity/creation.js';
import { loadConfig } from '../src/config/load.js';
import { enrolments } from '../src/enrolment/enrolments.js';
import { latestCertificates, shortCaId } from '../src/enrolment/latest-certificates.js';
import { renewalRecords } from '../src/enrolment/renewals.js';
import { newLineage, newSerial } from '../src/pki/serial.js';
import { DAY, HOUR } from '../src/runtime/time.js';
import type { Store } from '../src/store/store.js';

// Times the built `machines list` on a generated fleet in SQLite: `npm run bench:machines -- --machines 100000`.

const { values } = parseArgs({
  options: { machines: { type: 'string', default: '100000' }, runs: { type: 'string', default: '5' } },
});

/** Each has renewed many times. One in a hundred is overdue, and one in a thousand cloned. */
async function generateFleet(dataDir: string, size: number): Promise<void> {
  const core = await openCore(await loadConfig({ dataDir, log: { level: 'silent' } }));
  const { epoch, current } = await ensureRecord(core).finally(core.close);
  // In one transaction, since the store would wait for the disk after each record.
  const database = new Database(join(dataDir, 'state.db'));
  const insert = database.prepare('INSERT INTO records VALUES (?, ?, ?, ?)');
  const put: Store['put'] = async (kind, name, value) => void insert.run(kind, name, value, randomUUID());
  const store = { put } as Store;
  const [machines, renewals, certificates] = [enrolments(store), renewalRecords(store), latestCertificates(store)];
  const [now, root] = [Date.now(), shortCaId(current.anchors[0])];
  const hex = (octets: number) => randomBytes(octets).toString('hex');

  database.exec('BEGIN');
  for (const [index, name] of Array.from({ length: size }, newLineage).sort().entries()) {
    const enrolledAt = now - 30 * DAY + Math.floor(Math.random() * DAY);
    const seenAt = now - (index % 100 === 0 ? 20 : 1) * HOUR;
    const identity = { id: `spiffe://cluster.local/vm/host-${index}`, principal: `join-token:${hex(8)}` };
    const presented = Array.from({ length: 8 }, () => ({ serial: newSerial(seenAt, name), issuedAt: seenAt }));
    const superseded = index % 1000 === 1 ? { serial: presented[0].serial, address: '192.0.2.1', at: now } : undefined;
    await machines.put(name, { ...identity, attributes: {}, enrolledAt, seenAt, keys: [hex(32), hex(32)] });
    await renewals.put(name, { enrolledAt, presented, superseded });
    await certificates.put(name, { issuedAt: seenAt, notAfter: seenAt + DAY, epoch, root });
  }
  database.exec('COMMIT').close();
}

/** Loaded into the command, so that the figure is its own. */
const REPORT_USAGE = `process.on('exit', () => console.error('\\n' + JSON.stringify(process.resourceUsage())))`;

function measure(args: string[]) {
  const started = performance.now();
  const preload = `data:text/javascript,${encodeURIComponent(REPORT_USAGE)}`;
  const command = ['--import', preload, 'dist/src/cli/main.js', ...args];
  const { status, stdout, stderr } = spawnSync(process.execPath, command, { encoding: 'utf8', maxBuffer: 2 ** 30 });
  const wall = performance.now() - started;
  if (status !== 0) throw new Error(`castellan ${args.join(' ')} exited ${status}: ${stderr}`);
  const { userCPUTime, systemCPUTime } = JSON.parse(stderr.trim().split('\n').at(-1) ?? '');
  return { wall, cpu: (userCPUTime + systemCPUTime) / 1000, rows: stdout.split('spiffe://').length - 1 };
}

const COMMANDS = [
  // What starting the command and opening the store cost.
  'revoke --list',
  'machines list',
  'machines list --only overdue,cloned --limit 10000',
  'machines list --id spiffe://cluster.local/vm/host-7',
];

const median = (numbers: number[]) => numbers.toSorted((a, b) => a - b)[Math.floor(numbers.length / 2)].toFixed(0);
const directory = mkdtempSync(join(tmpdir(), 'castellan-bench-'));
try {
  const [config, dataDir] = [join(directory, 'castellan.json'), join(directory, 'data')];
  writeFileSync(config, JSON.stringify({ dataDir }));
  await generateFleet(dataDir, Number(values.machines));
  console.log(`Node ${process.version}, ${availableParallelism()} cores of ${cpus()[0].model}`);
  console.log(`${values.machines} machines; medians of ${values.runs} runs\n`);
  console.log('| Command | Rows | CPU | Wall | Load average |\n|---|---|---|---|---|');
  for (const command of COMMANDS) {
    const runs = Array.from({ length: Number(values.runs) }, () => measure([...command.split(' '), '-c', config]));
    const [cpu, wall] = [median(runs.map((run) => run.cpu)), median(runs.map((run) => run.wall))];
    console.log(`| \`${command}\` | ${runs[0].rows} | ${cpu} ms | ${wall} ms | ${loadavg()[0].toFixed(1)} |`);
  }
} finally {
  rmSync(directory, { recursive: true });
}
