import { constants } from 'node:crypto';
import { createServer as createTcpServer } from 'node:net';
import { createServer, DEFAULT_CIPHERS, type SecureContextOptions, type TLSSocket } from 'node:tls';
import type { Address } from '../runtime/address.js';
import type { Log } from '../runtime/log.js';
import { SECOND } from '../runtime/time.js';
import { connectionLimit } from './connection-limit.js';
import { connectionOf, type OnFailedHandshake, watchHandshakes } from './failed-handshakes.js';
import { handshakeQueue } from './handshake-queue.js';
import { listen } from './listen.js';
import type { ServingCertificate } from './serving-certificate.js';

export interface TlsListener {
  readonly address: Address;
  present(certificate: ServingCertificate): void;
  /**
   * Gives a way to read the chain, as DER and unchecked, of the client now at `peer` (grpc-js's `ADDRESS:PORT`). It
   * stays with that connection, even if another client has the same address and port by the time it is used.
   */
  certificatesOf(peer: string): () => readonly Buffer[];
  /** Takes no more connections, nor any still in a handshake. Resolves when those that it has handed on have ended. */
  close(): Promise<void>;
  drop(peer: string): void;
  /** How many clients wait for their handshake to begin. */
  waiting(): number;
  /** Ends every connection that is still open. */
  destroy(): void;
}

export interface TlsListenerOptions {
  readonly address: Address;
  readonly certificate: ServingCertificate;
  readonly maxConnections: number;
  readonly log: Log;
  readonly onFailedHandshake: OnFailedHandshake;
  onConnection(socket: TLSSocket): void;
}

const HANDSHAKE_TIMEOUT = 20 * SECOND;
const LINGER = 2 * SECOND;
const MAX_CLIENT_CHAIN = 10;
/** Node's, with Go's first choice put first where it is among them. Processors have instructions for its SHA-256. */
const CIPHERS = DEFAULT_CIPHERS.split(':')
  .sort((a, b) => Number(b === 'TLS_AES_128_GCM_SHA256') - Number(a === 'TLS_AES_128_GCM_SHA256'))
  .join(':');

function contextOf({ key, cert }: ServingCertificate): SecureContextOptions {
  // No tickets: a resumed session has no client chain to check. An empty `ca` keeps the Web's roots out.
  return { key, cert, ca: [], minVersion: 'TLSv1.2', ciphers: CIPHERS, secureOptions: constants.SSL_OP_NO_TICKET };
}

/**
 * TLS ends here and not in grpc-js, which shows a handler only the leaf of a client's chain, and only if OpenSSL
 * accepted it at the handshake. A verifier needs the whole chain, to judge it on each call by the roots of that moment.
 */
export async function listenTls(options: TlsListenerOptions): Promise<TlsListener> {
  const { address, certificate, maxConnections, log, onConnection, onFailedHandshake } = options;
  const connections = connectionLimit(maxConnections);
  const secured = new Map<string, { socket: TLSSocket; chain?: Buffer[] }>();
  const server = createServer({
    ...contextOf(certificate),
    requestCert: true,
    rejectUnauthorized: false,
    ALPNProtocols: ['h2'],
    handshakeTimeout: HANDSHAKE_TIMEOUT,
  });
  const handshakes = handshakeQueue({
    timeout: HANDSHAKE_TIMEOUT,
    begin: (socket) => (tcp.listening ? server.emit('connection', socket) : socket.destroy()),
    onFailure: (failure) => tcp.listening && onFailedHandshake(failure),
  });
  const tcp = createTcpServer({ noDelay: true, pauseOnConnect: true }, (socket) => {
    connections.admit(socket);
    if (!socket.destroyed) handshakes.add(socket);
  });

  server.on('secureConnection', (socket) => {
    handshakes.finished(connectionOf(socket));
    if (socket.remotePort === undefined || !tcp.listening) return void socket.destroy();
    const key = `${socket.remoteAddress}:${socket.remotePort}`;
    // A port may be given out again before we hear that it was closed. Two connections must never share a key.
    secured.get(key)?.socket.destroy();
    secured.set(key, { socket });
    // HTTP/2 closes only our half. A client that never closed its own would keep its place among the connections.
    let linger: NodeJS.Timeout | undefined;
    socket.on('finish', () => {
      if (!socket.destroyed) linger = setTimeout(() => socket.destroy(), LINGER);
    });
    socket.on('close', () => {
      clearTimeout(linger);
      if (secured.get(key)?.socket === socket) secured.delete(key);
    });
    socket.disableRenegotiation();
    onConnection(socket);
  });
  watchHandshakes(server, onFailedHandshake, tcp);
  server.on('tlsClientError', (_error, socket) => {
    handshakes.finished(connectionOf(socket));
    socket.destroy();
  });

  const bound = await listen(tcp, address, 'server.listen');
  tcp.on('error', (error) => log.error({ cause: error.message }, 'cannot accept a connection'));
  return {
    address: bound,
    present: (next) => server.setSecureContext(contextOf(next)),
    certificatesOf(peer) {
      const connection = secured.get(peer);
      if (!connection) return () => [];
      return () => {
        connection.chain ??= chainOf(connection.socket);
        return connection.chain;
      };
    },
    async close() {
      tcp.close();
      await Promise.all([...secured.values()].map(({ socket }) => new Promise((ended) => socket.once('close', ended))));
    },
    drop: (peer) => secured.get(peer)?.socket.destroy(),
    waiting: handshakes.waiting,
    destroy: connections.destroyAll,
  };
}

function chainOf(socket: TLSSocket): Buffer[] {
  const chain: Buffer[] = [];
  // A self-signed certificate is its own issuer, and a client with no certificate gives an empty object.
  for (
    let link = socket.getPeerCertificate(true);
    link?.raw && !chain.includes(link.raw);
    link = link.issuerCertificate
  ) {
    if (chain.push(link.raw) === MAX_CLIENT_CHAIN) break;
  }
  return chain;
}
