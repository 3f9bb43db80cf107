import { once } from 'node:events';
import { connect as connectTcp } from 'node:net';
import { connect } from 'node:tls';
import { expect, onTestFinished, test } from 'vitest';
import { listenTls } from '../../src/server/tls-listener.js';
import { testContext } from '../support/embedded.js';
import { makeCa } from '../support/openssl.js';
import { derOf } from '../support/pki.js';
import { waitFor } from '../support/process.js';

async function startListener() {
  const own = makeCa();
  const accepted = [];
  const listener = await listenTls({
    address: { host: '127.0.0.1', port: 0 },
    certificate: { key: own.key, cert: own.cert, notAfter: Infinity },
    maxConnections: 10,
    log: testContext().log,
    onFailedHandshake() {},
    onConnection: (socket) => accepted.push(socket.on('error', () => {}).resume()),
  });
  onTestFinished(() => {
    listener.close();
    listener.destroy();
  });
  return { listener, accepted };
}

test('closing waits for the connections that were handed on, and ends one whose handshake finishes later', async () => {
  const { listener, accepted } = await startListener();
  const late = connectTcp(listener.address);
  await once(late, 'connect');
  const early = connect({ ...listener.address, rejectUnauthorized: false });
  await waitFor(() => accepted.length === 1);

  const closed = listener.close().then(() => accepted[0].destroyed);
  const refused = connect({ socket: late, rejectUnauthorized: false }).on('error', () => {});
  await waitFor(() => refused.resume().destroyed);
  expect(accepted).toHaveLength(1);
  early.end();
  expect(await closed).toBe(true);
});

test('a slow call never sees the certificates of the next client to have its address and port', async () => {
  const { listener, accepted } = await startListener();
  const victim = makeCa();
  async function arrive(localPort, identity) {
    const count = accepted.length;
    const socket = connectTcp({ ...listener.address, localAddress: '127.0.0.1', localPort });
    await once(socket, 'connect');
    connect({ socket, rejectUnauthorized: false, ...identity }).on('error', () => {});
    await waitFor(() => accepted.length > count);
    return socket;
  }

  const first = await arrive(undefined, {});
  const { localPort } = first;
  const ofFirst = listener.certificatesOf(`127.0.0.1:${localPort}`);
  // A reset frees the port at once.
  first.resetAndDestroy();
  await waitFor(() => accepted[0].destroyed);
  await arrive(localPort, { key: victim.key, cert: victim.cert });
  expect(listener.certificatesOf(`127.0.0.1:${localPort}`)()).toEqual([derOf(victim.cert)]);
  expect(ofFirst()).toEqual([]);
});
