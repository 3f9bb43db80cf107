import { createServer } from 'node:https';
import type { Address } from '../runtime/address.js';
import type { Log } from '../runtime/log.js';
import { SECOND } from '../runtime/time.js';
import { type OnFailedHandshake, watchHandshakes } from '../server/failed-handshakes.js';
import { type HttpServer, listenForPages, type Routes, servePages } from '../server/http.js';
import type { ServingCertificate } from '../server/serving-certificate.js';

export interface Endpoint extends HttpServer {
  present(certificate: ServingCertificate): void;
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
  server.setTimeout(TIMEOUT);
  watchHandshakes(server, onFailedHandshake);
  return {
    ...(await listenForPages(server, address, 'federation.endpoint.listen', log)),
    present(certificate) {
      if (certificate !== presented) server.setSecureContext(contextOf(certificate));
      presented = certificate;
    },
  };
}
