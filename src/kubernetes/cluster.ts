import type { IncomingMessage } from 'node:http';
import { withDeadline } from '../runtime/deadline.js';
import { MIB, readBody, readLines, send } from '../runtime/http.js';
import { inSlices } from '../runtime/slices.js';
import { type Clock, MINUTE, SECOND } from '../runtime/time.js';
import type { Access } from './access.js';
import { hasStatus, KubernetesError } from './error.js';
import type { Status } from './objects.js';
import { type Session, sessionsOf } from './session.js';

export type Method = 'GET' | 'POST' | 'PUT' | 'PATCH' | 'DELETE';
export type Query = Readonly<Record<string, string | undefined>>;

export interface Call {
  readonly query?: Query;
  /** Sent as JSON. A PATCH is a JSON merge patch unless `headers` has another `content-type`. */
  readonly body?: unknown;
  readonly headers?: Readonly<Record<string, string>>;
  /** For the whole call, in place of `kubernetes.timeout`. */
  readonly timeout?: number;
  readonly signal?: AbortSignal;
}

/** One API server. Every failure is a `KubernetesError`, and waiting to try again is left to the caller. */
export interface Cluster {
  readonly server: string;
  /** Where our own objects live. */
  readonly namespace: string;
  request<T>(method: Method, path: string, call?: Call): Promise<T>;
  /** Gives undefined if there is no such object. */
  get<T>(path: string, call?: Call): Promise<T | undefined>;
  /** Hands over each line of JSON as it arrives, until the server ends the answer. `opened` comes first. */
  stream<T>(path: string, call: Call, listener: { opened?(): void; item(item: T): void }): Promise<void>;
  /** The API server's clock, to the second. */
  now(): Promise<number>;
  close(): void;
}

export interface ClusterOptions {
  readonly namespace?: string;
  readonly timeout: number;
  readonly clock: Clock;
  /** Told of each call: its HTTP status, or undefined if there was no answer. */
  count?(method: Method, path: string, status: number | undefined): void;
}

type Read<T> = (response: IncomingMessage) => Promise<T>;

/** For a reply, or one event of a watch. etcd holds an object of 1.5 MiB by default, which JSON can make six times longer. */
const MAX_BYTES = 32 * MIB;

export function connect(access: Access, options: ClusterOptions): Cluster {
  const { server } = access;
  const prefix = server.pathname.replace(/\/$/, '');
  const sessions = sessionsOf(access, options.clock);

  function ask(
    method: Method,
    path: string,
    call: Call,
    session: Session,
    signal: AbortSignal,
  ): Promise<IncomingMessage> {
    const { agent, authorization } = session;
    const query = Object.entries(call.query ?? {}).filter((pair): pair is [string, string] => pair[1] !== undefined);
    const body = call.body === undefined ? undefined : JSON.stringify(call.body);
    const headers = {
      accept: 'application/json',
      'user-agent': 'castellan',
      ...(authorization && { authorization }),
      ...(body && {
        'content-type': method === 'PATCH' ? 'application/merge-patch+json' : 'application/json',
        'content-length': Buffer.byteLength(body),
      }),
      ...call.headers,
    };
    const target = `${prefix}${path}${query.length > 0 ? `?${new URLSearchParams(query)}` : ''}`;
    return send(server.origin, { method, path: target, headers, agent, body, signal });
  }

  async function exchange<T>(method: Method, path: string, call: Call, read: Read<T>): Promise<T> {
    let status: number | undefined;

    async function authenticated(signal: AbortSignal): Promise<T> {
      const session = await sessions.current();
      let response = await ask(method, path, call, session, signal);
      let cause: unknown;
      if (response.statusCode === 401) {
        // Our token may have been replaced since we last read it.
        const renewed = await sessions.replace(session).catch((error: unknown) => {
          cause = error;
        });
        if (renewed) {
          response.resume();
          response = await ask(method, path, call, renewed, signal);
        }
      }
      status = response.statusCode ?? 0;
      if (status < 300) return read(response);
      const { message = response.statusMessage, reason } = await json<Status>(response).catch((): Status => ({}));
      throw new KubernetesError(
        `${server.origin} answered ${status} to ${method} ${path}: ${message}`,
        status,
        reason,
        { cause, retryAfter: retryAfterIn(response) },
      );
    }

    try {
      return await withDeadline(call.timeout ?? options.timeout, authenticated, call.signal);
    } catch (cause) {
      if (cause instanceof KubernetesError) throw cause;
      throw new KubernetesError(`${method} ${path} failed at ${server.origin}`, undefined, undefined, { cause });
    } finally {
      options.count?.(method, path, status);
    }
  }

  return {
    server: server.origin,
    namespace: options.namespace ?? access.namespace ?? 'default',
    request: <T>(method: Method, path: string, call: Call = {}) => exchange(method, path, call, json<T>),
    get: <T>(path: string, call: Call = {}) =>
      exchange('GET', path, call, json<T>).catch((error: unknown) => {
        if (hasStatus(error, 404) && error.reason === 'NotFound') return undefined;
        throw error;
      }),
    stream: (path, call, listener) =>
      exchange('GET', path, call, async (response) => {
        try {
          listener.opened?.();
          for await (const line of inSlices(readLines(response, MAX_BYTES)))
            if (line.trim()) listener.item(parse(line));
        } finally {
          response.destroy();
        }
      }),
    now: () => exchange('GET', '/version', {}, async (response) => Date.parse(response.resume().headers.date ?? '')),
    close: sessions.close,
  };
}

/** Whole seconds, as client-go reads it. A limit keeps one wrong header from stopping a watch for long. */
function retryAfterIn({ headers }: IncomingMessage): number {
  return Math.min(Number(/^\d+$/.exec(headers['retry-after'] ?? '') ?? 0) * SECOND, MINUTE);
}

async function json<T>(response: IncomingMessage): Promise<T> {
  return parse(await readBody(response, MAX_BYTES));
}

function parse<T>(body: string): T {
  try {
    return JSON.parse(body);
  } catch {
    // The parser's own message quotes the text, which may be a Secret.
    throw new Error('the answer is not JSON');
  }
}
