import { once } from 'node:events';
import { type IncomingMessage, request } from 'node:http';
import type { Socket } from 'node:net';
import { ChannelCredentials } from '@grpc/grpc-js';
import type { HttpProxy } from './proxy.js';

/**
 * For a channel that dials the proxy: asks it for a tunnel to `server`, and speaks `tls` through that. grpc-js has
 * tunnels of its own, but it prints why one failed, leaves that out of the error, and never closes one that hangs.
 */
export class TunnelledCredentials extends ChannelCredentials {
  constructor(
    private readonly tls: ChannelCredentials,
    private readonly proxy: HttpProxy,
    private readonly server: string,
  ) {
    super();
  }

  _isSecure(): boolean {
    return true;
  }

  _equals(other: ChannelCredentials): boolean {
    return other === this;
  }

  _createSecureConnector(
    ...parameters: Parameters<ChannelCredentials['_createSecureConnector']>
  ): ReturnType<ChannelCredentials['_createSecureConnector']> {
    const connector = this.tls._createSecureConnector(...parameters);
    const opening = new Set<Socket>();
    return {
      waitForReady: () => connector.waitForReady(),
      getCallCredentials: () => connector.getCallCredentials(),
      connect: (socket) => {
        opening.add(socket);
        return openTunnel(socket, this.proxy, this.server)
          .then(() => connector.connect(socket))
          .finally(() => opening.delete(socket));
      },
      destroy() {
        for (const socket of opening) socket.destroy();
        connector.destroy();
      },
    };
  }
}

async function openTunnel(socket: Socket, { authorization }: HttpProxy, server: string): Promise<void> {
  const headers = { host: server, ...(authorization && { 'proxy-authorization': authorization }) };
  const connect = request({ method: 'CONNECT', path: server, headers, createConnection: () => socket });
  const [{ statusCode = 0 }] = (await once(connect.end(), 'connect')) as [IncomingMessage];
  if (statusCode >= 200 && statusCode < 300) return;
  // Only the number is shown: the proxy's own words might repeat the credentials. Tinyproxy says 401 for 407.
  const remedy =
    statusCode === 407 || statusCode === 401
      ? "check the user and password in the proxy's URL"
      : `check that it allows CONNECT to ${server}, and can reach it`;
  throw new Error(`the proxy answered ${statusCode}; ${remedy}`);
}
