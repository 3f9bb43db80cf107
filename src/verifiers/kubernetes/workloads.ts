import type { Cluster } from '../../kubernetes/cluster.js';
import { type Informer, inform } from '../../kubernetes/informer.js';
import type { KubernetesObject } from '../../kubernetes/objects.js';
import type { Context } from '../../runtime/context.js';

export interface PodObject extends KubernetesObject {
  readonly spec?: { readonly nodeName?: string; readonly serviceAccountName?: string };
  readonly status?: { readonly phase?: string };
}

/** All that is kept of a pod. */
export interface Pod {
  readonly uid: string;
  readonly deleting: boolean;
  /** Only while it is on a node and has not ended. */
  readonly place?: Place;
}

/** `NODE/NAMESPACE/ACCOUNT`. */
export type Place = `${string}/${string}/${string}`;

export interface PodIndex extends Informer<Pod> {
  /** Whether any pod is in that place. It takes the same time however many pods there are. */
  occupied(place: Place): boolean;
}

export interface Scope {
  readonly cluster: Cluster;
  readonly clusterId: string;
  admits(namespace: string): boolean;
}

export function podOf({ metadata, spec, status }: PodObject): Pod {
  const running = spec?.nodeName && status?.phase !== 'Failed' && status?.phase !== 'Succeeded';
  return {
    uid: metadata.uid,
    deleting: metadata.deletionTimestamp !== undefined,
    place: running ? `${spec.nodeName}/${metadata.namespace}/${spec.serviceAccountName}` : undefined,
  };
}

/** Without `places`, the API server is asked for metadata only. */
export function watchPods({ cluster, clusterId, admits }: Scope, places: boolean, context: Context): PodIndex {
  const occupants = new Map<Place, number>();
  function tally(place: Place | undefined, change: number): void {
    if (!place) return;
    const count = (occupants.get(place) ?? 0) + change;
    if (count > 0) occupants.set(place, count);
    else occupants.delete(place);
  }
  const pods = inform<PodObject, Pod>(
    cluster,
    {
      path: '/api/v1/pods',
      metadataOnly: !places,
      topic: `cluster ${clusterId} pods`,
      map: (pod) => (admits(pod.metadata.namespace ?? '') ? podOf(pod) : undefined),
      onChange(_key, now, before) {
        tally(now?.place, 1);
        tally(before?.place, -1);
      },
    },
    context,
  );
  return { ...pods, occupied: (place) => occupants.has(place) };
}

/** The UID of each service account that is not being deleted. */
export function watchAccounts({ cluster, clusterId, admits }: Scope, context: Context): Informer<string> {
  return inform(
    cluster,
    {
      path: '/api/v1/serviceaccounts',
      metadataOnly: true,
      topic: `cluster ${clusterId} service accounts`,
      map: ({ metadata: { namespace = '', uid, deletionTimestamp } }) =>
        admits(namespace) && !deletionTimestamp ? uid : undefined,
    },
    context,
  );
}
