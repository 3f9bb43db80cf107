import { constants } from 'node:crypto';
import type { RequestListener } from 'node:http';
import { Agent, type AgentOptions, createServer, type Server } from 'node:https';
import type { ConnectionOptions, SecureContextOptions, TLSSocket } from 'node:tls';
import type { IdentityFiles } from './files.js';
import { type PeerCheck, verifiedCertificateOf } from './peers.js';

function contextOf(files: IdentityFiles): SecureContextOptions {
  const { key, cert, ca } = files.get();
  // No tickets: a resumed session is not checked against the roots of today.
  return { key, cert, ca, minVersion: 'TLSv1.2', secureOptions: constants.SSL_OP_NO_TICKET };
}

/** A client that `check` refuses is a `tlsClientError`, and HTTP never sees its connection. */
export function httpsServer(files: IdentityFiles, check: PeerCheck, listener?: RequestListener): Server {
  const server = createServer({ ...contextOf(files), requestCert: true, rejectUnauthorized: true }, listener);
  const http = server.listeners('secureConnection');
  server.removeAllListeners('secureConnection').on('secureConnection', (socket: TLSSocket) => {
    socket.disableRenegotiation();
    const fault = check(verifiedCertificateOf(socket));
    if (!fault) for (const serve of http) serve.call(server, socket);
    else server.emit('tlsClientError', fault, socket.destroy());
  });

  server.on('listening', () => {
    const present = (): void => server.setSecureContext(contextOf(files));
    present();
    server.once('close', files.watch(present));
  });
  return server;
}

/** The server's SPIFFE ID is checked in place of its host name. No option of a request can weaken that. */
export function httpsAgent(files: IdentityFiles, check: PeerCheck, options: AgentOptions = {}): Agent {
  // A resumed session would skip `checkServerIdentity`.
  const agent = new Agent({ keepAlive: true, ...options, maxCachedSessions: 0 });
  const connect = agent.createConnection.bind(agent);
  agent.createConnection = (request, ...rest) => {
    const tls: ConnectionOptions = {
      ...contextOf(files),
      secureContext: undefined,
      session: undefined,
      rejectUnauthorized: true,
      checkServerIdentity: (_host, certificate) => check(certificate),
    };
    return connect(Object.assign({}, request, tls), ...rest);
  };
  return agent;
}
