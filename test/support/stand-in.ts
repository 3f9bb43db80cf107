import { once } from 'node:events';
import { createServer, type IncomingMessage, type ServerResponse } from 'node:http';
import { createServer as createTlsServer } from 'node:https';
import type { AddressInfo } from 'node:net';

export interface Answer {
  status?: number;
  headers?: Record<string, string>;
  body?: string | object;
}

/** An HTTP server on loopback, which keeps no test from ending. While `outage` is set, that is its every answer. */
export async function startStandIn(
  answer: (url: URL, request: IncomingMessage) => Answer | Promise<Answer>,
  tls?: { key: string; cert: string },
) {
  const state = { origin: '', requests: [] as URL[], outage: undefined as Answer | undefined };
  async function handle(request: IncomingMessage, response: ServerResponse) {
    const url = new URL(request.url ?? '/', state.origin);
    state.requests.push(url);
    const { status = 200, headers, body = '' } = state.outage ?? (await answer(url, request));
    response.writeHead(status, headers).end(typeof body === 'string' ? body : JSON.stringify(body));
  }
  const server = (tls ? createTlsServer(tls, handle) : createServer(handle)).listen(0, '127.0.0.1').unref();
  await once(server, 'listening');
  state.origin = `${tls ? 'https' : 'http'}://127.0.0.1:${(server.address() as AddressInfo).port}`;
  return Object.assign(state, {
    stop() {
      server.close();
      server.closeAllConnections();
    },
  });
}
