import type { Socket, Server as TcpServer } from 'node:net';
import type { Server, TLSSocket } from 'node:tls';
import type { Context } from '../runtime/context.js';
import { tokenBuckets } from '../runtime/token-bucket.js';

const MEANINGS = {
  rejected: 'the client refused our certificate; check that it has our trust bundle, and its clock',
  abandoned: "the client hung up before it sent anything, as some do when they do not trust the server's certificate",
  timeout: 'the client did not finish in time',
  queued: 'the client hung up while it waited for its handshake to begin; if many do, add workers or replicas',
  protocol: 'the client does not speak TLS 1.2 or 1.3 as we do',
};

export type HandshakeFailure = keyof typeof MEANINGS;
export const HANDSHAKE_FAILURES = Object.keys(MEANINGS) as HandshakeFailure[];

export interface FailedHandshake {
  readonly reason: HandshakeFailure;
  readonly address?: string;
  /** OpenSSL's or Node's code for the error, if there was one. */
  readonly cause?: string;
}

export type OnFailedHandshake = (failure: FailedHandshake) => void;

/** Node has no public way from a server's TLS socket to the TCP connection beneath it. */
export const connectionOf = (socket: TLSSocket): Socket => (socket as TLSSocket & { _parent: Socket })._parent;

/**
 * Tells of each client that began a handshake with `server` and got nowhere. One that only connects is a probe.
 * `listener` accepts the connections.
 */
export function watchHandshakes(server: Server, onFailure: OnFailedHandshake, listener: TcpServer = server): void {
  // A socket that has been reset knows its address only if it was asked for it before.
  listener.on('connection', (tcp: Socket) => tcp.remoteAddress);

  function report(socket: TLSSocket, reason: HandshakeFailure, cause?: string): void {
    const { bytesRead, remoteAddress: address } = connectionOf(socket);
    if (listener.listening && bytesRead) onFailure({ reason, address, cause });
  }
  server.on('tlsClientError', ({ code = '' }: NodeJS.ErrnoException, socket) => report(socket, reasonOf(code), code));
  // Some clients, Node among them, finish the handshake before they judge the certificate, and then send no alert.
  server.on('secureConnection', (socket) =>
    socket.once('close', () => socket.bytesRead === 0 && report(socket, 'abandoned')),
  );
}

function reasonOf(code: string): HandshakeFailure {
  if (/ALERT_(.*CERTIFICATE|UNKNOWN_CA|DECRYPT_ERROR)/.test(code)) return 'rejected';
  if (code === 'ERR_TLS_HANDSHAKE_TIMEOUT') return 'timeout';
  return code.startsWith('ERR_SSL_') ? 'protocol' : 'abandoned';
}

const LINES_PER_ADDRESS = { rate: 1 / 60, burst: 3 };
const LINES_IN_ALL = { rate: 1, burst: 20 };

/** Counts every failure, and logs a few: anyone can cause one, and must not be able to fill the disk that way. */
export function handshakeReporter(
  listener: string,
  count: (listener: string, reason: HandshakeFailure, failures: number) => void,
  { log, clock }: Pick<Context, 'log' | 'clock'>,
): OnFailedHandshake {
  const [addressAllows, totalAllows] = [tokenBuckets(LINES_PER_ADDRESS, clock), tokenBuckets(LINES_IN_ALL, clock)];
  let unlogged = 0;
  // A counter that appears only at its first failure would hide that one from `increase()`.
  for (const reason of HANDSHAKE_FAILURES) count(listener, reason, 0);

  return (failure) => {
    count(listener, failure.reason, 1);
    if (!addressAllows(failure.address ?? '') || !totalAllows('')) return void unlogged++;
    log.warn({ listener, ...failure, unlogged }, `a TLS handshake failed: ${MEANINGS[failure.reason]}`);
    unlogged = 0;
  };
}
