import { createServer, type RequestListener } from 'node:http';
import type { Server } from 'node:net';
import type { Address } from '../runtime/address.js';
import { explain } from '../runtime/errors.js';
import type { Log } from '../runtime/log.js';
import { SECOND } from '../runtime/time.js';
import { connectionLimit } from './connection-limit.js';
import { maxPageConnections } from './descriptors.js';
import { listen } from './listen.js';

export interface Page {
  readonly status?: number;
  /** Plain text by default. */
  readonly type?: string;
  readonly headers?: Readonly<Record<string, string>>;
  readonly body: string | Buffer;
}

/** Read-only pages, by path. `/NAME/*` stands for all that are directly beneath `/NAME`. */
export type Routes = Readonly<Record<string, (path: string) => Page | Promise<Page>>>;

export function routeFor(routes: Routes, path: string): Routes[string] | undefined {
  const name = [path, path.replace(/[^/]*$/, '*')].find((candidate) => Object.hasOwn(routes, candidate));
  return name === undefined ? undefined : routes[name];
}

export interface HttpServer {
  readonly address: Address;
  close(): Promise<void>;
}

export function servePages(routes: Routes, log: Log): RequestListener {
  async function pageFor(method: string | undefined, path: string): Promise<Page> {
    const route = routeFor(routes, path);
    if (!route) return { status: 404, body: `not found; try ${Object.keys(routes).join(' ')}\n` };
    if (method !== 'GET' && method !== 'HEAD')
      return { status: 405, headers: { allow: 'GET, HEAD' }, body: 'read-only\n' };
    try {
      return await route(path);
    } catch (error) {
      log.error({ path }, explain(error));
      return { status: 500, body: 'failed; see the log\n' };
    }
  }

  return async (request, response) => {
    const [path = ''] = (request.url ?? '').split('?');
    const { status = 200, type = 'text/plain; charset=utf-8', headers, body } = await pageFor(request.method, path);
    response.writeHead(status, {
      'content-type': type,
      'cache-control': 'no-store',
      'x-content-type-options': 'nosniff',
      ...headers,
    });
    response.end(body);
  };
}

/** Starts a listener for pages, with or without TLS, and bounds its connections. */
export async function listenForPages(server: Server, address: Address, setting: string, log: Log): Promise<HttpServer> {
  // A page takes a moment, so the oldest connection is an idle one. To spare young ones would let them shut out a probe.
  const connections = connectionLimit(maxPageConnections(), { gracePeriod: 0 });
  server.on('connection', connections.admit);
  const bound = await listen(server, address, setting);
  server.on('error', (error) => log.error({ cause: error.message }, 'cannot accept a connection'));
  return {
    address: bound,
    close: () =>
      new Promise((closed) => {
        server.close(() => closed());
        connections.destroyAll();
      }),
  };
}

export function startHttp(address: Address, routes: Routes, log: Log): Promise<HttpServer> {
  const server = createServer({ requestTimeout: 10 * SECOND, headersTimeout: 10 * SECOND }, servePages(routes, log));
  server.setTimeout(30 * SECOND);
  return listenForPages(server, address, 'http.listen', log);
}
