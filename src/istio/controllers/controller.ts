import type { Cluster } from '../../kubernetes/cluster.js';
import { KubernetesError, retryAfterOf } from '../../kubernetes/error.js';
import type { Informer } from '../../kubernetes/informer.js';
import { backoff } from '../../runtime/backoff.js';
import type { Context } from '../../runtime/context.js';
import type { Stop } from '../../runtime/repeat.js';
import { SECOND } from '../../runtime/time.js';

// A controller compares its watched copies with what is wanted twice a second, which costs no API call. The copies only
// say where to look: each repair reads the object itself and writes by compare-and-swap, so a stale one does no harm.

export interface ControllerContext extends Context {
  readonly cluster: Cluster;
  /** Names the cluster, if it is not our own. */
  readonly remoteId?: string;
  /** Whether to go on writing. */
  active(): boolean;
}

export interface Controller {
  /** Names its problems. */
  readonly topic: string;
  /** Repairs what differs. While any repair is failing it throws, after making the others. */
  sync(): Promise<void>;
  stop(): Promise<void>;
}

/** What to do about each object that differs, by its `namespace/name`. */
export type Repairs = Map<string, () => Promise<void>>;

export interface Plan {
  readonly topic: string;
  readonly informers: readonly Informer<unknown>[];
  /** What the objects are made from. When it changes, no repair waits any longer. */
  basis(): unknown;
  repairs(): Repairs | Promise<Repairs>;
}

export const TICK = SECOND / 2;
const CONCURRENCY = 4;
const FIRST_PAUSE = SECOND / 4;
const OUTAGE_PAUSE = 4 * SECOND;
const LONGEST_PAUSE = 60 * SECOND;

/** The topic of a problem in this cluster. @example 'controllers.cluster.east.istio-ca-root-cert' */
export function topicOf({ remoteId }: ControllerContext, ...names: string[]): string {
  return ['controllers', ...(remoteId === undefined ? [] : ['cluster', remoteId]), ...names].join('.');
}

/** Each has a loop of its own, so that a long backfill of Secrets keeps no new namespace waiting for its roots. */
export function runController({ topic, sync, stop }: Controller, { repeat, problems }: Context): Stop {
  const stopLoop = repeat(TICK, () => problems.watch(topic, sync));
  return async () => {
    await Promise.all([stopLoop(), stop()]);
    problems.forget(topic);
  };
}

/** A repair that keeps being needed is made less and less often, whether it fails or another writer undoes it. */
export function controllerOf(plan: Plan, { active }: ControllerContext): Controller {
  const { topic, informers } = plan;
  const tried = new Map<string, { attempts: number; retryAt: number; error?: unknown }>();
  let basis: unknown;

  async function attempt(key: string, repair: () => Promise<void>): Promise<void> {
    const attempts = (tried.get(key)?.attempts ?? 0) + 1;
    const error = await repair().catch((failure: unknown) => failure);
    // An outage is no fault of this object's, and the wait for it must not outlast it by much.
    const longest = error instanceof KubernetesError && error.transient ? OUTAGE_PAUSE : LONGEST_PAUSE;
    const pause = Math.max(retryAfterOf(error), backoff(attempts, FIRST_PAUSE, longest, 0));
    tried.set(key, { attempts, retryAt: performance.now() + pause, error });
  }

  return {
    topic,
    async sync() {
      await Promise.all(informers.map(({ started }) => started));
      if (basis !== plan.basis()) tried.clear();
      basis = plan.basis();
      const repairs = await plan.repairs();
      for (const key of tried.keys()) if (!repairs.has(key)) tried.delete(key);

      const due = [...repairs].filter(([key]) => (tried.get(key)?.retryAt ?? 0) <= performance.now()).values();
      const work = async (): Promise<void> => {
        for (const [key, repair] of due) if (active()) await attempt(key, repair);
      };
      await Promise.all(Array.from({ length: CONCURRENCY }, work));

      const [first, ...others] = [...tried].filter(([, { error }]) => error !== undefined);
      if (!first) return;
      const more = others.length > 0 ? ` and ${others.length} more` : '';
      throw new Error(`cannot keep ${first[0]}${more} up to date`, { cause: first[1].error });
    },
    async stop() {
      await Promise.all(informers.map((informer) => informer.stop()));
    },
  };
}
