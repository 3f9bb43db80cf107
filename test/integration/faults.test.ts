import { once } from 'node:events';
import { cpSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { connect as connectHttp2 } from 'node:http2';
import { connect as connectTcp } from 'node:net';
import { join } from 'node:path';
import { connect as connectTls } from 'node:tls';
import { describe, expect, onTestFinished, test } from 'vitest';
import { prune } from '../../src/app/upkeep.js';
import { cautiousClock } from '../../src/ca/continuity/clock.js';
import { ensureRecord } from '../../src/ca/continuity/creation.js';
import { createJoinToken } from '../../src/enrolment/join-tokens.js';
import { writeCertificates } from '../../src/pki/certificate.js';
import { parseAddress } from '../../src/runtime/address.js';
import { DAY, HOUR } from '../../src/runtime/time.js';
import { BIN, callerOf, jsonLines, startServer, staticTokens, WEB, writeConfig } from '../support/castellan.js';
import { startCluster } from '../support/cluster.js';
import { scratch } from '../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../support/embedded.js';
import { wholeLedger } from '../support/ledger-contract.js';
import { newCsr, startLoad } from '../support/load.js';
import { opensslVerify } from '../support/openssl.js';
import { POSTGRES_PASSWORD, startPostgres } from '../support/postgres.js';
import { freePort, launch, waitFor } from '../support/process.js';

// Each drill breaks something under load, mends it, and then checks the same three things: the CA works again with no
// help, every certificate that a caller received is in the ledger, and no join token let in two keys.

async function makeTokens(settings) {
  const core = await openTestCore(settings);
  const pins = (await ensureRecord(core)).current.anchors;
  const terms = { id: WEB, pins, createdAt: 0, expiresAt: Date.now() + HOUR, uses: 1 };
  const tokens = [];
  while (tokens.length < 200) tokens.push(await createJoinToken(core.store, terms));
  await core.close();
  return tokens;
}

/** Half of the callers race for each join token in turn, with a new key every time. */
function racingFor(tokens) {
  let calls = 0;
  return async (caller) => (caller % 2 ? { token: tokens[(calls++ >> 3) % tokens.length], csr: await newCsr() } : {});
}

async function expectRecorded(settings, received) {
  const core = await openTestCore(settings);
  const serials = new Set((await wholeLedger(core.ledger)).map(({ serial }) => serial));
  await core.close();
  expect(received.length).toBeGreaterThan(0);
  expect(received.filter(({ serial }) => !serials.has(serial))).toEqual([]);
}

async function expectSpentOnce(server, received) {
  const spent = received.map(({ token }) => token).filter((token) => token.startsWith('cjt1.'));
  expect(spent.length).toBeGreaterThan(0);
  expect(new Set(spent).size).toBe(spent.length);
  for (const token of spent) await expect(server.request({ token })).rejects.toMatchObject({ reason: 'token_spent' });
}

/** An outage must never read as the caller's fault, or as a bug. */
function expectOnlyOutages(refusals) {
  expect(refusals.filter(({ kind, reason }) => kind !== 'unavailable' && reason !== 'token_spent')).toEqual([]);
}

const refusedFor = (load, reason) => waitFor(() => load.refusals.some((refusal) => refusal.reason === reason));

test('kill -9, three times over', async () => {
  const settings = { dataDir: scratch(), server: { listen: `127.0.0.1:${await freePort()}` } };
  const tokens = await makeTokens(settings);
  let server = await startServer(writeConfig(settings));
  const load = await startLoad(server.address, await server.text('/bundle.pem'), racingFor(tokens), 8);
  for (let round = 0; round < 3; round++) {
    await load.progress();
    await server.stop('SIGKILL');
    server = await startServer(server.config);
  }
  await load.progress();
  await load.stop();
  await expectSpentOnce(server, load.received);
  await expectRecorded(settings, load.received);
  await server.stop();
});

test('a full disk, under the store, the ledger and the audit log', async () => {
  const [seed, dataDir] = [scratch(), scratch()];
  const tokens = await makeTokens({ dataDir: seed });
  const config = writeConfig({ dataDir, audit: { file: join(dataDir, 'audit.log') } });
  // A small file system that only the server's own mount namespace has.
  const script = 'mount -t tmpfs -o size=16m tmpfs "$1" && cp -a "$2/." "$1" && shift 2 && exec "$@"';
  const serve = [process.execPath, BIN, 'serve', '--config', config];
  const mounted = launch('unshare', ['--map-root-user', '--mount', 'sh', '-c', script, 'sh', dataDir, seed, ...serve]);
  const { address, http } = await mounted.until(() => jsonLines(mounted.output.stderr).find((line) => line.http));
  const server = callerOf(address, http);
  const disk = `/proc/${mounted.child.pid}/root${dataDir}`;

  const load = await startLoad(address, await server.text('/bundle.pem'), racingFor(tokens));
  await load.progress();
  expect(() => writeFileSync(join(disk, 'ballast'), Buffer.alloc(17 << 20))).toThrow('ENOSPC');
  await refusedFor(load, 'ledger_unavailable');
  await expect.poll(() => server.metric('castellan_problem{topic="audit"}')).toBe(1);
  await expect.poll(() => server.metric('castellan_problem{topic="ledger"}')).toBe(1);
  rmSync(join(disk, 'ballast'));
  await load.progress();
  await load.stop();
  await expect.poll(() => server.text('/metrics')).not.toMatch(/^castellan_problem/m);
  expectOnlyOutages(load.refusals);
  await expectSpentOnce(server, load.received);

  const copy = scratch();
  cpSync(`${disk}/`, copy, { recursive: true });
  await mounted.stop();
  await expectRecorded({ dataDir: copy }, load.received);
  const audited = jsonLines(readFileSync(join(copy, 'audit.log'), 'utf8')).flatMap(({ audit, serial }) =>
    audit === 'issued' ? serial : [],
  );
  expect(audited.sort()).toEqual(load.received.map(({ serial }) => serial).sort());
});

test('PostgreSQL crashes and comes back, and a worker dies meanwhile', async () => {
  const postgres = await startPostgres();
  onTestFinished(postgres.stop);
  const settings = { dataDir: scratch(), store: { type: 'postgres', url: await postgres.database() } };
  const tokens = await makeTokens(settings);
  const server = await startServer(writeConfig({ ...settings, server: { workers: 2 } }));
  const load = await startLoad(server.address, await server.text('/bundle.pem'), racingFor(tokens), 8);
  await load.progress();

  await postgres.stop();
  await refusedFor(load, 'ledger_unavailable');
  await refusedFor(load, 'store_unavailable');
  process.kill(server.log().find(({ pid }) => pid).pid, 'SIGKILL');
  await server.until(() => server.log().some(({ topic, msg }) => topic === 'workers' && /PostgreSQL/.test(msg)));
  await postgres.start();
  await load.progress();
  await expect.poll(() => server.metric('castellan_workers')).toBe(2);
  await load.progress();
  await load.stop();

  await expectSpentOnce(server, load.received);
  await expectRecorded(settings, load.received);
  expect(await server.stop()).toBe(0);
  expect(server.output.stdout + server.output.stderr).not.toContain(POSTGRES_PASSWORD);
});

test('the API server is killed and comes back', async () => {
  const cluster = await startCluster();
  onTestFinished(cluster.stop);
  const { token } = await cluster.pod('demo', 'web');
  const settings = { dataDir: scratch(), kubernetes: { kubeconfig: cluster.kubeconfig } };
  const ca = await startEmbedded({ ...settings, verifiers: [staticTokens(), { type: 'kubernetes' }] });
  const pods = await startLoad(ca.address, ca.roots(), () => ({ token }));
  const others = await startLoad(ca.address, ca.roots(), () => ({}), 1);
  await pods.progress();

  await cluster.stopApiServer();
  await refusedFor(pods, 'kubernetes_unavailable');
  await others.progress();
  await others.stop();
  await cluster.startApiServer();
  await pods.progress();
  await pods.stop();
  await ca.stop();

  expect(others.refusals).toEqual([]);
  expectOnlyOutages(pods.refusals);
  await expectRecorded(settings, [...pods.received, ...others.received]);
});

describe.each(['direct', 'delegated'])('with %s signing', (signing) => {
  test('the clock jumps ahead, past the end of the root, and behind, and is put right each time', async () => {
    const clock = movableClock();
    const settings = { dataDir: scratch(), authority: { signing } };
    const tokens = await makeTokens(settings);
    const ca = await startEmbedded(settings, { clock });
    const roots = ca.roots();
    const load = await startLoad(ca.address, roots, racingFor(tokens));
    const core = await openTestCore(settings, { clock });
    const pruningTime = await cautiousClock(core);

    for (const jump of [40 * DAY, 11 * 365 * DAY, -2 * HOUR]) {
      await load.progress();
      clock.leap(jump);
      await prune(core, await pruningTime());
      // Long enough for the issuer and the serving certificate to be looked at under the wrong time.
      const answers = () => load.received.length + load.refusals.length;
      const goal = answers() + 200;
      await waitFor(() => answers() >= goal);
      clock.leap(-jump);

      const verdict = async () => opensslVerify(writeCertificates((await ca.request()).chain), roots);
      await expect.poll(verdict).toBe('OK');
      await expect.poll(() => ca.text('/readyz')).toBe('ok\n');
    }
    await load.stop();
    await expectSpentOnce(ca, load.received);
    await ca.stop();
    await expectRecorded(settings, load.received);
  });
});

test('connections that stall before TLS, after it or in a message are ended, and shut nobody out', async () => {
  const settings = { dataDir: scratch(), server: { maxConnectionIdle: '5s' }, limits: { connections: 40 } };
  const ca = await startEmbedded(settings);
  const load = await startLoad(ca.address, ca.roots(), () => ({}), 1);
  await load.progress();

  const from = { ...parseAddress(ca.address), localAddress: '127.0.0.2' };
  const secure = () => connectTls({ ...from, socket: connectTcp(from), ca: ca.roots(), ALPNProtocols: ['h2'] });
  const ended = (emitter) => new Promise((resolve) => emitter.on('error', () => {}).on('close', resolve));
  function stallInCall(body) {
    const session = connectHttp2(`https://${ca.address}`, { createConnection: secure });
    const path = '/istio.v1.auth.IstioCertificateService/CreateCertificate';
    const call = session.request({
      ':method': 'POST',
      ':path': path,
      'content-type': 'application/grpc',
      te: 'trailers',
    });
    call.on('error', () => {}).write(Buffer.from(body));
    return session;
  }

  // More than the limit allows, which go first when room is needed.
  const crowd = Array.from({ length: 60 }, () => connectTcp(from).resume());
  const endings = crowd.map(ended);
  await waitFor(() => crowd.filter(({ destroyed }) => destroyed).length >= 21);
  expect((await ca.request()).id).toBe(WEB);
  for (const socket of crowd) socket.destroy();
  await Promise.all(endings);
  await load.progress();

  const halfHello = connectTcp(from).resume();
  halfHello.write(Buffer.from([22, 3, 1, 2, 0, 1]));
  const silent = secure().resume();
  const [inMessage, afterMessage] = [stallInCall([0, 0, 0, 4, 0, 10]), stallInCall([0, 0, 0, 0, 0])];
  const stalled = [connectTcp(from).resume(), halfHello, silent, inMessage, afterMessage].map(ended);
  await Promise.all([once(silent, 'secureConnect'), once(inMessage, 'connect'), once(afterMessage, 'connect')]);
  await Promise.all(stalled);

  await load.progress();
  await load.stop();
  expect(load.refusals).toEqual([]);
  await ca.stop();
  await expectRecorded(settings, load.received);
});
