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
  readonly placement?: Placement;
}

/** `NODE/NAMESPACE/ACCOUNT`. */
export type Placement = `${string}/${string}/${string}`;

export interface PodIndex extends Informer<Pod> {
  /** Whether any pod has that placement. It takes the same time however many pods there are. */
  hasPod(placement: Placement): boolean;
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
    placement: running ? `${spec.nodeName}/${metadata.namespace}/${spec.serviceAccountName}` : undefined,
  };
}

/** Without `placements`, the API server is asked for metadata only. */
export function watchPods(
  { cluster, clusterId, admits }: Scope,
  placements: boolean,
  context: Pick<Context, 'problems'>,
): PodIndex {
  const podCounts = new Map<Placement, number>();
  function tally(placement: Placement | undefined, change: number): void {
    if (!placement) return;
    const count = (podCounts.get(placement) ?? 0) + change;
    if (count > 0) podCounts.set(placement, count);
    else podCounts.delete(placement);
  }
  const pods = inform<PodObject, Pod>(
    cluster,
    {
      path: '/api/v1/pods',
      metadataOnly: !placements,
      topic: `cluster ${clusterId} pods`,
      map: (pod) => (admits(pod.metadata.namespace ?? '') ? podOf(pod) : undefined),
      onChange(_key, now, before) {
        tally(now?.placement, 1);
        tally(before?.placement, -1);
      },
    },
    context,
  );
  return { ...pods, hasPod: (placement) => podCounts.has(placement) };
}

/** The UID of each service account that is not being deleted. */
export function watchAccounts(
  { cluster, clusterId, admits }: Scope,
  context: Pick<Context, 'problems'>,
): Informer<string> {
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
