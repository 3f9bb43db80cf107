import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { connect as connectTls } from 'node:tls';
import { expect, onTestFinished, test } from 'vitest';
import { parseAddress } from '../../src/runtime/address.js';
import { startServer, WEB } from '../support/castellan.js';
import { buildGo } from '../support/interop.js';
import { mustRun } from '../support/process.js';

// Several times as many clients as may be in a handshake at once.
const CLIENTS = 600;

async function clientHello() {
  const server = createServer().listen(0, '127.0.0.1');
  await once(server, 'listening');
  const client = connectTls(server.address().port, '127.0.0.1').on('error', () => {});
  const [socket] = await once(server, 'connection');
  const [hello] = await once(socket, 'data');
  for (const end of [client, socket]) end.destroy();
  server.close();
  return hello;
}

test('a crowd that connects at once is served in full, with probes answered meanwhile', async () => {
  const ca = await startServer();
  const job = {
    protocol: 'istio',
    address: ca.address,
    serverName: '127.0.0.1',
    roots: await ca.text('/bundle.pem'),
    callers: [{ token: 'web-token', id: WEB }],
    concurrency: CLIENTS,
    count: CLIENTS,
    seconds: 120,
  };
  const program = await buildGo('load');
  let ended = false;
  const storm = mustRun(program, [], { input: JSON.stringify(job) }).finally(() => {
    ended = true;
  });
  const statuses = new Set();
  while (!ended) statuses.add((await ca.get('/readyz')).status);
  expect(JSON.parse(await storm)).toMatchObject({ Issued: CLIENTS, Failed: 0 });
  expect([...statuses]).toEqual([200]);
  expect(await ca.metric('castellan_handshake_queue_length')).toBe(0);
});

test('a crowd that stalls in its handshakes keeps nobody out', async () => {
  const [ca, hello] = await Promise.all([startServer(), clientHello()]);
  const stalled = Array.from({ length: CLIENTS }, () => connect(parseAddress(ca.address)).on('error', () => {}));
  onTestFinished(() => stalled.map((socket) => socket.destroy()));
  await Promise.all(stalled.map((socket) => new Promise((sent) => socket.resume().write(hello, sent))));
  expect((await ca.request()).id).toBe(WEB);
  expect(stalled.filter(({ destroyed }) => destroyed)).toEqual([]);
});
