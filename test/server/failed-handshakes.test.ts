import { once } from 'node:events';
import { connect as connectTcp } from 'node:net';
import { join } from 'node:path';
import { connect } from 'node:tls';
import { beforeAll, expect, test, vi } from 'vitest';
import { parseAddress } from '../../src/runtime/address.js';
import { createLog } from '../../src/runtime/log.js';
import { MINUTE } from '../../src/runtime/time.js';
import { HANDSHAKE_FAILURES, handshakeReporter } from '../../src/server/failed-handshakes.js';
import { scratch } from '../support/directory.js';
import { movableClock, startEmbedded } from '../support/embedded.js';
import { makeCa } from '../support/openssl.js';
import { freePort, run } from '../support/process.js';

const wrongRoot = makeCa().cert;
const [warn, clock] = [vi.fn(), movableClock()];
let ca, endpoint;

beforeAll(async () => {
  endpoint = `127.0.0.1:${await freePort()}`;
  const log = Object.assign(createLog('silent'), { warn });
  ca = await startEmbedded({ federation: { endpoint: { listen: endpoint } } }, { log, clock });
});

const counted = (reason, listener = 'grpc') =>
  ca.metric(`castellan_tls_handshake_failures_total{listener="${listener}",reason="${reason}"}`);

async function expectTrace(reason, attempt, listener = 'grpc') {
  clock.advance(MINUTE);
  const before = await counted(reason, listener);
  await attempt();
  await expect.poll(() => counted(reason, listener)).toBe(before + 1);
  expect(warn.mock.lastCall).toMatchObject([{ listener, reason, address: '127.0.0.1' }, expect.stringMatching('TLS')]);
}

const connectWithWrongRoot = (address, maxVersion) =>
  once(connect({ ...parseAddress(address), ca: wrongRoot, maxVersion, ALPNProtocols: ['h2', 'http/1.1'] }), 'error');

test.each(['-tls1_2', '-tls1_3'])('OpenSSL with the wrong root leaves a trace, with %s', async (version) => {
  const roots = join(scratch({ roots: wrongRoot }), 'roots');
  const args = ['s_client', '-connect', ca.address, '-CAfile', roots, '-verify_return_error', version];
  await expectTrace('rejected', () => run('openssl', args));
});

test.each(['TLSv1.2', 'TLSv1.3'])('Node with the wrong root, which sends no alert, leaves one with %s', async (max) => {
  await expectTrace('abandoned', () => connectWithWrongRoot(ca.address, max));
  await expectTrace('abandoned', () => connectWithWrongRoot(endpoint, max), 'federation');
});

test('a client that does not speak TLS leaves a trace', async () => {
  await expectTrace('protocol', () =>
    once(connectTcp(parseAddress(ca.address)).end('GET / HTTP/1.1\r\n\r\n').resume(), 'close'),
  );
});

test('a TCP probe, however it ends, and a request leave none', async () => {
  const all = () =>
    Promise.all(HANDSHAKE_FAILURES.flatMap((reason) => [counted(reason), counted(reason, 'federation')]));
  const before = await all();
  for (const ending of ['end', 'resetAndDestroy']) {
    const probe = connectTcp(parseAddress(ca.address)).resume();
    await once(probe, 'connect');
    await once(probe[ending](), 'close');
  }
  const fetcher = connect({ ...parseAddress(endpoint), ca: ca.roots() }).resume();
  fetcher.write('GET / HTTP/1.0\r\n\r\n');
  await once(fetcher, 'close');
  await ca.request();
  await ca.request();
  expect(await all()).toEqual(before);
});

test('a flood is counted in full and logged in part, and does not hide another address', () => {
  const [count, warn] = [vi.fn(), vi.fn()];
  const report = handshakeReporter('grpc', count, { log: { warn }, clock: () => 0 });
  count.mockClear();
  for (let index = 0; index < 100; index++) report({ reason: 'rejected', address: '192.0.2.1' });
  report({ reason: 'rejected', address: '192.0.2.2' });
  expect(warn.mock.calls.map(([{ unlogged }]) => unlogged)).toEqual([0, 0, 0, 97]);
  for (let index = 0; index < 100; index++) report({ reason: 'rejected', address: `198.51.100.${index}` });
  expect([count.mock.calls.length, warn.mock.calls.length]).toEqual([201, 20]);
});
