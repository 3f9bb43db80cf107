import { once } from 'node:events';
import { setTimeout as sleep } from 'node:timers/promises';
import { connect, createServer } from 'node:tls';
import { writeCertificates } from '../../src/pki/certificate.js';
import { writePrivateKey } from '../../src/pki/signer.js';
import type { callerOf } from './castellan.js';

export type Workload = Awaited<ReturnType<typeof startWorkload>>;

/** A workload that knows only what its latest reply told it, and listens for its peers. */
export async function startWorkload(replica: () => ReturnType<typeof callerOf>, roots: string) {
  const self = { notAfter: 0, tls: { key: '', cert: '', ca: '' }, port: 0, root: '', bundles: new Set<string>() };
  const server = createServer({ requestCert: true }, (socket) => socket.on('error', () => {}).end('accepted'));

  async function renew() {
    const { key, chain, ...reply } = await replica().request({ token: 'web-token', roots, timeout: 2000 });
    roots = writeCertificates(reply.roots);
    const tls = { key: writePrivateKey(key), cert: writeCertificates(chain), ca: roots };
    server.setSecureContext(tls);
    self.bundles.add(roots);
    Object.assign(self, { tls, notAfter: chain[0].notAfter, root: chain[0].issuerName });
  }

  await renew();
  await once(server.listen(0, '127.0.0.1'), 'listening');
  self.port = server.address().port;
  return Object.assign(self, {
    /** Renews whenever less than `lifeLeft` remains. */
    async keepRenewed(lifeLeft: number, isOver: () => boolean) {
      for (; !isOver(); await sleep(50)) {
        // A replica that has just been killed refuses, and the next try may pick the other.
        if (self.notAfter - Date.now() < lifeLeft) await renew().catch(() => {});
      }
    },
    close: () => server.close(),
  });
}

/** Gives what went wrong, if anything did. */
export async function handshake(from: Workload, to: Workload) {
  const socket = connect({ ...from.tls, host: '127.0.0.1', port: to.port, checkServerIdentity: () => undefined });
  try {
    return (await socket.toArray()).join('') === 'accepted' ? undefined : 'refused by the server';
  } catch (error) {
    return String(error);
  }
}
