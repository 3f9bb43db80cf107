import { type ServerDuplexStream, status } from '@grpc/grpc-js';
import type { DiscoveryRequest } from '../../generated/envoy/service/secret/v3/sds.js';
import type { Log } from '../../runtime/log.js';
import type { FederatedRoots } from '../identity/federated.js';
import type { Feed } from '../identity/feed.js';
import { SECRET_TYPE } from './resources.js';
import { certificatesOf, type SdsSecret } from './secrets.js';

/** An open stream, and what it has asked for. */
export interface SdsClient {
  readonly connection: number;
  proxy: string;
  wanted: readonly SdsSecret[];
}

/** What the streams of one socket share. */
export interface SdsContext {
  readonly federated: Feed<FederatedRoots>;
  readonly clients: Set<SdsClient>;
  readonly known: readonly string[];
  readonly log: Log;
  find(name: string): SdsSecret | undefined;
  nextConnection(): number;
}

/** The part of a stream that is the same in both forms of the protocol. */
export interface Subscription {
  /** Notes who asks and what it has rejected. False, with the stream ended, if it asks for another type. */
  admit(request: Pick<DiscoveryRequest, 'node' | 'typeUrl' | 'errorDetail'>): boolean;
  names(): string[];
  /** Replaces the names. Those that are unknown are logged and dropped. */
  want(names: readonly string[]): void;
  /** The wanted secrets that have a value. */
  ready(): SdsSecret[];
}

const MAX_NAMES = 1000;

/** Calls `push` whenever a wanted secret may have changed, until `call` closes. */
export function subscribe<In, Out>(call: ServerDuplexStream<In, Out>, sds: SdsContext, push: () => void): Subscription {
  const { clients, log } = sds;
  const client: SdsClient = { connection: sds.nextConnection(), proxy: '', wanted: [] };
  const names = (): string[] => client.wanted.map(({ name }) => name);
  let watches: (() => void)[] = [];

  /** The new watches come first, so that a file that is still wanted stays loaded. */
  function watch(feeds: readonly Pick<Feed<unknown>, 'watch'>[]): void {
    const earlier = watches;
    watches = [...new Set(feeds)].map((feed) => feed.watch(() => push()));
    for (const unwatch of earlier) unwatch();
  }
  const refuse = (code: status, details: string): void => void call.emit('error', { code, details });

  clients.add(client);
  call.on('end', () => call.end());
  call.on('close', () => {
    clients.delete(client);
    watch([]);
  });
  return {
    names,
    ready: () => (call.writable ? client.wanted.filter((secret) => certificatesOf(secret).length > 0) : []),
    admit({ node, typeUrl, errorDetail }) {
      if (typeUrl !== '' && typeUrl !== SECRET_TYPE) {
        refuse(status.INVALID_ARGUMENT, `only ${SECRET_TYPE} is served`);
        return false;
      }
      client.proxy ||= node?.id ?? '';
      const { proxy } = client;
      if (errorDetail)
        log.error({ proxy, resourceNames: names(), cause: errorDetail.message }, 'the proxy rejected a secret');
      return clients.has(client);
    },
    want(wanted) {
      const found = new Map([...new Set(wanted)].map((name) => [name, sds.find(name)]));
      const secrets = [...found.values()].filter((secret) => secret !== undefined);
      if (secrets.length > MAX_NAMES)
        return refuse(status.RESOURCE_EXHAUSTED, `a stream may ask for at most ${MAX_NAMES} secrets`);
      client.wanted = secrets;
      watch([sds.federated, ...secrets.map(({ feed }) => feed)]);
      const unknown = [...found.keys()].filter((name) => !found.get(name));
      if (unknown.length > 0)
        log.warn({ proxy: client.proxy, unknown, known: sds.known }, 'the proxy asked for an unknown secret');
    },
  };
}
