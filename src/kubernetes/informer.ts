import { setTimeout as sleep } from 'node:timers/promises';
import { backoff } from '../runtime/backoff.js';
import type { Context } from '../runtime/context.js';
import { inSlices } from '../runtime/slices.js';
import { SECOND } from '../runtime/time.js';
import type { Call, Cluster, Query } from './cluster.js';
import { hasStatus, KubernetesError, retryAfterOf } from './error.js';
import { pages } from './list.js';
import type { KubernetesObject, Status } from './objects.js';

export interface InformerOptions<O, T> {
  /** A collection, such as `/api/v1/pods`. */
  readonly path: string;
  /** `labelSelector` and `fieldSelector`. */
  readonly query?: Query;
  /** Has the server send only each object's `metadata`. */
  readonly metadataOnly?: boolean;
  /** The problem that is reported while the watch is broken. */
  readonly topic: string;
  /** What to keep of an object. Undefined keeps nothing. */
  map(object: O): T | undefined;
  /** Runs after each change, and for every object again when the collection has to be listed anew. Must not throw. */
  onChange?(key: string, now: T | undefined, before: T | undefined): void;
}

/** A copy of a collection that follows the original. */
export interface Informer<T> {
  /** By `namespace/name`, or by `name` for what has no namespace. */
  readonly items: ReadonlyMap<string, T>;
  /** Whether `items` is complete and the watch is alive. A connection that falls silent is noticed within 40 s. */
  fresh(): boolean;
  /** Resolves once the first list has ended, well or badly; `fresh` tells which. */
  readonly started: Promise<void>;
  stop(): Promise<void>;
}

type WatchEvent<O> =
  { type: 'ADDED' | 'MODIFIED' | 'DELETED' | 'BOOKMARK'; object: O } | { type: 'ERROR'; object: Status };

/** The server ends each watch after this long, which is the only sign of life that a quiet collection gives. */
const WATCH = 30 * SECOND;
const WATCH_DEADLINE = WATCH + 10 * SECOND;
/** What a resumed watch is given to deliver its backlog, or to say that it cannot. */
const CATCH_UP = SECOND;
const FIRST_PAUSE = SECOND / 4;
const LONGEST_PAUSE = 8 * SECOND;

/** Lists, then watches from where the list left off. It resumes after any fault, and lists again only if it must. */
export function inform<O extends KubernetesObject, T>(
  cluster: Cluster,
  { path, query, metadataOnly, topic, map, onChange }: InformerOptions<O, T>,
  { problems }: Pick<Context, 'problems'>,
): Informer<T> {
  const items = new Map<string, T>();
  const stopping = new AbortController();
  const { signal } = stopping;
  let version: string | undefined;
  // These two are on the monotonic clock.
  let trustedFrom = Number.POSITIVE_INFINITY;
  let lastContact = 0;

  const accepting = (kind: string): Call['headers'] =>
    metadataOnly ? { accept: `application/json;as=${kind};g=meta.k8s.io;v=v1` } : undefined;

  function put(key: string, now: T | undefined): void {
    const before = items.get(key);
    if (now === undefined) items.delete(key);
    else items.set(key, now);
    if (now !== undefined || before !== undefined) onChange?.(key, now, before);
  }

  function noteContact(delay: number): void {
    lastContact = performance.now();
    trustedFrom = Math.min(trustedFrom, lastContact + delay);
  }

  async function relist(): Promise<void> {
    const unseen = new Set<string>();
    for await (const key of inSlices(items.keys())) unseen.add(key);
    let listed: string | undefined;
    for await (const page of pages<O>(cluster, path, {
      query,
      signal,
      headers: accepting('PartialObjectMetadataList'),
    })) {
      for await (const object of inSlices(page.items)) {
        unseen.delete(keyOf(object));
        put(keyOf(object), map(object));
      }
      listed = page.metadata.resourceVersion;
    }
    for await (const key of inSlices(unseen)) put(key, undefined);
    version = listed;
  }

  function watch(): Promise<void> {
    const terms = { watch: 'true', allowWatchBookmarks: 'true', timeoutSeconds: String(WATCH / SECOND) };
    const headers = accepting('PartialObjectMetadata');
    const call = { query: { ...query, ...terms, resourceVersion: version }, headers, signal, timeout: WATCH_DEADLINE };
    return cluster.stream<WatchEvent<O>>(path, call, {
      opened() {
        noteContact(CATCH_UP);
        problems.clear(topic);
      },
      item({ type, object }) {
        if (type === 'ERROR') {
          throw new KubernetesError(`the watch of ${path} failed: ${object.message}`, object.code, object.reason);
        }
        if (type !== 'BOOKMARK') put(keyOf(object), type === 'DELETED' ? undefined : map(object));
        version = object.metadata.resourceVersion;
      },
    });
  }

  async function follow(started: () => void): Promise<void> {
    for (let failures = 1; !signal.aborted; failures++) {
      let watchedAt = Number.POSITIVE_INFINITY;
      let retryAfter = 0;
      try {
        if (version === undefined) {
          await relist();
          noteContact(0);
          started();
        }
        watchedAt = performance.now();
        await watch();
      } catch (error) {
        retryAfter = retryAfterOf(error);
        trustedFrom = Number.POSITIVE_INFINITY;
        // 410: the server has forgotten our version. 504: it has not reached it, as after a restore.
        if (hasStatus(error, 410, 504)) version = undefined;
        if (!hasStatus(error, 410) && !signal.aborted) problems.report(topic, error);
        started();
      }
      if (performance.now() - watchedAt > LONGEST_PAUSE) failures = 0;
      const pause = Math.max(retryAfter, failures && backoff(failures, FIRST_PAUSE, LONGEST_PAUSE));
      if (pause > 0) await sleep(pause, undefined, { signal }).catch(() => {});
    }
  }

  let following: Promise<void>;
  return {
    items,
    fresh() {
      const now = performance.now();
      return now >= trustedFrom && now - lastContact < WATCH_DEADLINE && !signal.aborted;
    },
    started: new Promise((started) => {
      following = follow(started);
    }),
    async stop() {
      stopping.abort();
      await following;
      problems.forget(topic);
    },
  };
}

export function keyOf({ metadata: { namespace, name } }: KubernetesObject): string {
  return namespace ? `${namespace}/${name}` : name;
}
