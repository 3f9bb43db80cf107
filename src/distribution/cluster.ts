import type { Source } from '../access/manifests/manifest.js';
import { type Collection, collectionsOf } from '../admin/access/cluster.js';
import type { KubernetesContext } from '../kubernetes/context.js';
import { type Informer, inform, keyOf } from '../kubernetes/informer.js';
import type { KubernetesObject } from '../kubernetes/objects.js';
import type { Context } from '../runtime/context.js';
import { sortInSlices } from '../runtime/slices.js';
import { MINUTE, SECOND } from '../runtime/time.js';
import type { PolicySource } from './source.js';

/** How soon a kind whose CRD is new is watched. */
const DISCOVERY = MINUTE;
/** A watch also breaks when its CRD, or its version of the API, is removed. */
const DISCOVERY_WHILE_BROKEN = 5 * SECOND;

const topicOf = ({ path, query = {} }: Collection): string => ['access', path, ...Object.values(query)].join(' ');

/** Watches everything in a cluster that bears on access. While any watch is broken, no change counts. */
export function clusterSource(
  context: Pick<Context, 'clock' | 'problems'> & Pick<KubernetesContext, 'kubernetes'>,
): PolicySource {
  const informers = new Map<string, Informer<Source> & Pick<Collection, 'kind'>>();
  let discoveredAt = Number.NEGATIVE_INFINITY;
  let good: readonly Source[] | undefined;
  let changed = true;

  async function watch(collection: Collection): Promise<void> {
    const { apiVersion, kind, path, query } = collection;
    const topic = topicOf(collection);
    if (informers.has(topic)) return;
    function map(object: KubernetesObject): Source {
      const metadata = { ...object.metadata, managedFields: undefined, resourceVersion: undefined };
      return {
        name: `cluster:${kind}/${keyOf(object)}`,
        text: JSON.stringify({ apiVersion, kind, ...object, metadata }),
      };
    }
    function onChange(_key: string, now?: Source, before?: Source): void {
      changed ||= now?.text !== before?.text;
    }
    const informer = inform(await context.kubernetes(), { path, query, topic, map, onChange }, context);
    informers.set(topic, { ...informer, kind });
    await informer.started;
  }

  async function discover(): Promise<void> {
    const collections = (await collectionsOf(await context.kubernetes())).filter(isEnforced);
    await Promise.all(collections.map(watch));
    const served = new Set(collections.map(topicOf));
    for (const [topic, informer] of informers) {
      // A kind's absence from discovery is no proof that its objects were deleted.
      const unaccounted = informer.items.size > 0 && !collections.some(({ kind }) => kind === informer.kind);
      if (served.has(topic) || unaccounted) continue;
      await informer.stop();
      informers.delete(topic);
      changed = true;
    }
  }

  const broken = (): string | undefined => [...informers].find(([, informer]) => !informer.fresh())?.[0];

  return {
    name: 'cluster',
    current: () => good,
    async poll() {
      if (Math.abs(context.clock() - discoveredAt) >= (broken() ? DISCOVERY_WHILE_BROKEN : DISCOVERY)) {
        await discover();
        discoveredAt = context.clock();
      }
      const stale = broken();
      if (stale) {
        const cause = context.problems.current().get(stale);
        throw new Error('the cluster is not wholly known just now, and machines keep what they have', { cause });
      }
      if (!changed) return;
      changed = false;
      const snapshot = [...informers.values()].flatMap(({ items }) => [...items.values()]);
      // In an order that every replica agrees on, so that they give the same versions.
      good = await sortInSlices(snapshot, (a, b) => (a.name < b.name ? -1 : 1));
    },
    async stop() {
      await Promise.all([...informers.values()].map((informer) => informer.stop()));
    },
  };
}

/** A NetworkPolicy only adds a remark to an explanation. */
const isEnforced = ({ kind }: Collection): boolean => kind !== 'NetworkPolicy';
