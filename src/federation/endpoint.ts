import { createServer } from 'node:https';
import type { Socket } from 'node:net';
import type { Address } from '../runtime/address.js';
import type { Log } from '../runtime/log.js';
import { SECOND } from '../runtime/time.js';
import { type OnFailedHandshake, watchHandshakes } from '../server/failed-handshakes.js';
import { type Routes, servePages } from '../server/http.js';
import { listen } from '../server/listen.js';
import type { ServingCertificate } from '../server/serving-certificate.js';

export interface Endpoint {
  readonly address: Address;
  present(certificate: ServingCertificate): void;
  close(): void;
}

const TIMEOUT = 10 * SECOND;

/** Our SPIFFE bundle endpoint. It faces other organisations, so it has a listener of its own, with only public keys on it. */
export async function startEndpoint(
  address: Address,
  first: ServingCertificate,
  pages: Routes,
  log: Log,
  onFailedHandshake: OnFailedHandshake,
): Promise<Endpoint> {
  let presented = first;
  const contextOf = ({ key, cert }: ServingCertificate) => ({ key, cert, ca: [], minVersion: 'TLSv1.2' as const });
  const server = createServer(
    { ...contextOf(first), handshakeTimeout: TIMEOUT, headersTimeout: TIMEOUT, requestTimeout: TIMEOUT },
    servePages(pages, log),
  );
  server.maxConnections = 1000;
  server.setTimeout(TIMEOUT);
  watchHandshakes(server, onFailedHandshake);
  const open = new Set<Socket>();
  server.on('connection', (socket: Socket) => {
    open.add(socket);
    socket.on('close', () => open.delete(socket));
  });

  const bound = await listen(server, address, 'federation.endpoint.listen');
  server.on('error', (error) => log.error({ cause: error.message }, 'cannot accept a connection'));
  return {
    address: bound,
    present(certificate) {
      if (certificate !== presented) server.setSecureContext(contextOf(certificate));
      presented = certificate;
    },
    close() {
      server.close();
      for (const socket of open) socket.destroy();
    },
  };
}
