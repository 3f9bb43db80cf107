import { fork } from 'node:child_process';
import { randomBytes, randomUUID } from 'node:crypto';
import { once } from 'node:events';
import { availableParallelism, cpus, loadavg } from 'node:os';
import { join } from 'node:path';
import { machineNotes } from '../src/admin/access/machine-notes.js';
import { countMachines } from '../src/admin/fleet.js';
import { type OperationName, operationNamed } from '../src/admin/operations.js';
import { openCore } from '../src/app/core.js';
import { openCrls } from '../src/app/crls.js';
import { keepHeapSmall } from '../src/app/heap.js';
import { prune } from '../src/app/upkeep.js';
import { MAX_OUTBOX_BYTES, OUTBOX_NAME, outboxIn } from '../src/audit/outbox.js';
import { outboxDrain } from '../src/audit/outbox-drain.js';
import { type Grant, openAuthority } from '../src/ca/authority.js';
import { holderReporter } from '../src/ca/holders/reporter.js';
import { loadConfig } from '../src/config/load.js';
import { startCompiler } from '../src/distribution/compiler.js';
import { directorySource } from '../src/distribution/directory.js';
import { trackMachines } from '../src/distribution/machines.js';
import { JOIN_TOKEN_KIND, joinTokenCodec, pruneJoinTokens } from '../src/enrolment/join-tokens.js';
import { CrlsService } from '../src/generated/castellan/v1/crls.js';
import { configMapController } from '../src/istio/controllers/config-maps.js';
import { rootPublication } from '../src/istio/controllers/roots.js';
import { connect } from '../src/kubernetes/cluster.js';
import { keyIdOf } from '../src/pki/leaf.js';
import { newLineage, newSerial } from '../src/pki/serial.js';
import { parseSpiffeId } from '../src/pki/spiffe-id.js';
import { followRevocations } from '../src/revocation/follow.js';
import { MAX_REVOCATION_BYTES, writeBackRevocations } from '../src/revocation/revocations.js';
import { DAY, HOUR, MINUTE } from '../src/runtime/time.js';
import { encodeResult } from '../src/server/admin-result.js';
import { crlService } from '../src/server/crl-service.js';
import { applyChanges } from '../src/store/batches.js';
import { watchPods } from '../src/verifiers/kubernetes/workloads.js';
import { STRICT, yamlOf } from '../test/access/manifests.js';
import { machine as manifestsOfMachine } from '../test/distribution/manifests.js';
import { servingPair } from '../test/support/cluster.js';
import { removeScratch, scratch } from '../test/support/directory.js';
import { generateFleet } from './fleet.js';
import type { LargeCluster } from './large-cluster.js';
import { printTable, whole } from './report.js';
import { measureStalls } from './stalls.js';

// How long each kind of background work holds the event loop, at scale, on the SQLite store: `npm run bench:upkeep`.

const TARGET = 50;
const [TOKENS, MACHINES, CERTIFICATES, IDENTITIES] = [100_000, 100_000, 200_000, 10_000];
const [PODS, NAMESPACES, AGENTS] = [100_000, 5000, 2000];
const [ENVOYS, REPLICAS] = [5000, 4];
const REVOKED_IDENTITIES = 400;
const BATCH = 10_000;

// As in a server. The script's flag stands for what a server does to its young heap before it loads.
keepHeapSmall();

const rows: string[][] = [];
async function measure(what: string, work: () => Promise<unknown>): Promise<void> {
  // Otherwise it would pay for the garbage of its set-up.
  globalThis.gc?.();
  const { total, stall, stallCpu } = await measureStalls(work);
  rows.push([what, whole(total), whole(stall), whole(stallCpu), stall <= TARGET ? 'Met' : '**Missed**']);
}

const dataDir = scratch();
await generateFleet(dataDir, MACHINES);
const audit = { file: join(dataDir, 'audit.log') };
const config = await loadConfig({ dataDir, audit, crl: { sign: true }, log: { level: 'silent' } });
// As a server opens it, with the ledger in its thread.
const core = await openCore(config, {}, true);
const [authority, publisher] = [await openAuthority(core), await openCrls(core)];
const { store, ledger } = core;
const now = Date.now();

const times = <T>(length: number, make: (n: number) => T): T[] => Array.from({ length }, (_, n) => make(n));
const idOf = (n: number) => parseSpiffeId(`spiffe://cluster.local/ns/bench/sa/account-${n}`);

/** As the admin service answers it. grpc-js copies the reply once more. */
async function remotely(name: OperationName, input: object): Promise<Buffer> {
  return Buffer.from(await encodeResult(await operationNamed(name).run(core, input)));
}

async function machines(): Promise<void> {
  await measure(`Count ${whole(MACHINES)} machines`, () => countMachines(core));
  await measure('Remote `machines list`, a page of 1,000', () => remotely('machines list', { limit: 1000 }));
  await measure('Remote `machines list --json`, all of them', () => remotely('machines list', {}));
  await measure('Remote `machines forget --idle`, 1,000 of them', () =>
    remotely('machines forget', { idle: 10 * HOUR }),
  );
}

async function tokens(): Promise<void> {
  const terms = {
    sha256: 'ab'.repeat(32),
    pins: ['cd'.repeat(32)],
    expiresAt: now,
    uses: 1,
    spentBy: [],
    revoked: false,
  };
  const token = (n: number) => joinTokenCodec.encode({ ...terms, id: idOf(n), createdAt: now - n });
  await applyChanges(
    store,
    JOIN_TOKEN_KIND,
    times(TOKENS, (n) => ({ name: randomBytes(8).toString('hex'), value: token(n) })),
  );
  await measure(`Sweep ${whole(TOKENS)} join tokens, and keep all`, () => pruneJoinTokens(store, now));
  await measure('Remote `token list`, all of them', () => remotely('token list', {}));
  await measure(`Sweep ${whole(TOKENS)} join tokens, and delete all`, () => pruneJoinTokens(store, now + 1));
}

async function fillLedger(): Promise<void> {
  const [issuerKeyId = ''] = authority.view().trust.roots.map((root) => keyIdOf(root).toString('hex'));
  const shared = { hosts: [], issuedAt: now, keyType: 'P-256', keyHash: 'ab'.repeat(32), issuerKeyId, epoch: 1 };
  function entry(n: number) {
    const [id, lineage] = [idOf(n % IDENTITIES), newLineage()];
    const caller = { verifier: 'bench', principal: id, requestId: String(n) };
    return { ...shared, ...caller, serial: newSerial(now, lineage), id, lineage, notAfter: now + DAY + n };
  }
  for (let from = 0; from < CERTIFICATES; from += BATCH) await ledger?.append(times(BATCH, (n) => entry(from + n)));
}

async function revocations(): Promise<void> {
  const entry = (n: number) => ({
    by: 'id' as const,
    target: idOf(n < REVOKED_IDENTITIES ? n : -n),
    revokedAt: now - n,
  });
  const count = Math.floor(MAX_REVOCATION_BYTES / JSON.stringify(entry(IDENTITIES)).length);
  await writeBackRevocations(store, times(count, entry));
  await measure(`Read a full list of ${whole(count)} revocations`, async () =>
    (await followRevocations(core, DAY)).stop(),
  );

  const refresh = () =>
    publisher.refresh(authority.view()).catch((error: Error) => {
      if (!error.message.startsWith('the CRLs are full')) throw error;
    });
  await measure(`Build a full CRL from ${whole(CERTIFICATES)} ledger rows`, refresh);
  await measure('Check that CRL, as every second', refresh);

  const service = crlService();
  await service.publish({ crls: [], pem: 'earlier', enabled: true });
  const getCrls = (version: string, reply: (error: unknown, response: never) => unknown) =>
    service.handlers.getCrls({ request: { version }, on() {} } as never, reply as never);
  const { version } = await new Promise<{ version: string }>((resolve) =>
    getCrls('', (_, response) => resolve(response)),
  );
  times(AGENTS, () => getCrls(version, (_, response) => CrlsService.getCrls.responseSerialize(response)));
  await measure(`Encode it for ${whole(AGENTS)} waiting agents`, () => service.publish(publisher.current()));
}

async function certificates(): Promise<void> {
  await measure('Remote `certs list`, the default 10,000', () => remotely('certs list', { limit: 10_000 }));
  await measure('Remote `certs list --id`', () => remotely('certs list', { id: idOf(1), limit: 10_000 }));
  await measure(`Prune ${whole(CERTIFICATES)} ledger rows`, async () => {
    while ((await ledger?.find({ limit: 1 }))?.length) await prune(core, now + 1000 * DAY);
  });
}

async function holders(): Promise<void> {
  const reporter = holderReporter(core, authority);
  const grant = (n: number) => ({
    chain: [],
    trust: authority.view().trust,
    issuedAt: now,
    notAfter: now + DAY + ((n * 7919) % HOUR),
  });
  const issue = (from: number) =>
    times(2 * IDENTITIES, (n) => reporter.add(idOf(from + n), grant(n) as unknown as Grant));
  issue(0);
  await reporter.report();
  issue(IDENTITIES);
  await measure(`Report ${whole(2 * IDENTITIES)} holders to a full summary`, reporter.report);
}

async function outbox(): Promise<void> {
  const entry = (n: number) => ({
    id: randomUUID(),
    line: JSON.stringify({ audit: 'admin', command: 'token create', id: idOf(n), eventId: randomUUID() }),
  });
  const entries = times(Math.floor(MAX_OUTBOX_BYTES / JSON.stringify(entry(IDENTITIES)).length), entry);
  const drain = outboxDrain(store, core.auditLog(), core.clock);
  await outboxIn(store).update(OUTBOX_NAME, () => ({ entries, dropped: 0 }));
  await measure(`Drain a full audit outbox of ${whole(entries.length)} lines`, drain);
}

async function kubernetes(): Promise<void> {
  const { ca, serving } = servingPair();
  const roots = rootPublication('roots', authority);
  const crl = publisher.text()?.slice(0, 32 * 1024) ?? '';
  const configMaps = { roots: { [roots.key]: roots.text() ?? '' }, crl: { crl } };
  const server = fork(join(import.meta.dirname, 'large-cluster.ts'));
  server.send({ tls: serving, pods: PODS, namespaces: NAMESPACES, configMaps } satisfies LargeCluster);
  const [port] = await once(server, 'message');
  const access = { server: new URL(`https://127.0.0.1:${port}`), credentials: async () => ({ tls: { ca: ca.cert } }) };
  const cluster = connect(access, { timeout: MINUTE, clock: Date.now });
  try {
    await measure(`List ${whole(PODS)} pods of 4 KB`, async () => {
      const pods = watchPods({ cluster, clusterId: 'bench', admits: () => true }, true, core);
      await pods.started.then(pods.stop);
      if (pods.items.size !== PODS) throw new Error(`only ${pods.items.size} pods were listed`);
    });
    const publications = { 'the roots': roots, 'a CRL of 32 KiB': { name: 'crl', key: 'crl', text: () => crl } };
    for (const [what, publication] of Object.entries(publications)) {
      await measure(`List and check ${what} in ${whole(NAMESPACES)} namespaces`, async () => {
        const controller = configMapController(publication, undefined, { ...core, cluster, active: () => true });
        await controller.sync().finally(controller.stop);
      });
    }
  } finally {
    cluster.close();
    server.disconnect();
  }
}

/** Each machine has a file of its own. */
async function distribution(): Promise<void> {
  const manifestsOf = (n: number) =>
    yamlOf(manifestsOfMachine(`m${n}`, { namespace: `team-${n >> 4}`, address: `127.1.${n >> 8}.${n & 255}` }));
  const files = Object.fromEntries(times(ENVOYS, (n) => [`${n}.yaml`, manifestsOf(n)]));
  const [compiler, fleet] = [startCompiler(), trackMachines(core.clock)];
  const source = directorySource(scratch({ ...files, 'strict.yaml': yamlOf(STRICT) }), compiler, core);
  try {
    await measure(`Poll a policy directory of ${whole(ENVOYS)} files`, source.poll);
    await measure('Read and store it', source.poll);
    await measure(`Compile it for ${whole(ENVOYS)} machines`, async () => {
      await compiler.load({ sources: source.current() ?? [], trustDomain: core.trustDomain });
      fleet.publish(await compiler.compile(new Map()));
    });
  } finally {
    await compiler.close();
  }
  for (const { id, workload = '', latest = '' } of fleet.notes())
    fleet.hear({ id } as never, { workload, version: latest, detail: '' } as never, workload);
  const [writeOwn, ...others] = times(REPLICAS, () => machineNotes.writer(core));
  const note = async (write = writeOwn) => write?.({ machines: fleet.notes() });
  for (const write of [writeOwn, ...others]) await note(write);
  await measure('Check their states, as every 2 seconds', note);
  fleet.hear({ id: 'a stranger' } as never, { workload: '', version: '', detail: '' } as never, '');
  await measure(`Store their states, as one of ${REPLICAS} replicas`, note);
}

try {
  await publisher.refresh(authority.view());
  const steps = [machines, tokens, fillLedger, revocations, kubernetes, certificates, holders, outbox, distribution];
  for (const step of steps) await step();
  const machine = `Node ${process.version}, ${availableParallelism()} cores of ${cpus()[0].model}, load ${loadavg()[0].toFixed(1)}`;
  printTable(
    machine,
    ['Work', 'Total, ms', 'Longest stall, ms', 'Most CPU in a stall, ms', `Within ${TARGET} ms`],
    rows,
  );
} finally {
  await core.close();
  removeScratch();
}
