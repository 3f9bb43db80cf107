import { type Fields, isFields, type Manifest } from '../../access/manifests/manifest.js';
import { isRelevantKind } from '../../access/schemas/kinds.js';
import type { Cluster, Query } from '../../kubernetes/cluster.js';
import { hasStatus } from '../../kubernetes/error.js';
import { list } from '../../kubernetes/list.js';

interface ApiGroups {
  readonly groups: readonly { name: string; versions: readonly { groupVersion: string }[] }[];
}

interface ApiResources {
  readonly resources: readonly { name: string; kind: string }[];
}

const GROUPS = /^(apps|batch|argoproj\.io|(gateway\.)?networking\.k8s\.io|(?!install|telemetry)\w+\.istio\.io)$/;

/** Their pods, and the controllers above them, say all that they would, and a cluster keeps many old ones. */
const SKIPPED = ['ReplicaSet'];

export interface Collection {
  readonly apiVersion: string;
  readonly kind: string;
  readonly path: string;
  readonly query?: Query;
}

/** Where a cluster keeps everything that bears on access. Secrets are never among it. */
export async function collectionsOf(cluster: Cluster): Promise<Collection[]> {
  const core = (kind: string, query?: Query) => ({
    apiVersion: 'v1',
    kind,
    path: `/api/v1/${kind.toLowerCase()}s`,
    query,
  });
  const collections: Collection[] = [
    ...['Namespace', 'Service', 'Pod'].map((kind) => core(kind)),
    core('ConfigMap', { fieldSelector: 'metadata.name=istio' }),
    // A revision's is istio-REVISION.
    core('ConfigMap', { labelSelector: 'istio.io/rev,istio.io/rev!=default' }),
  ];

  const { groups } = await cluster.request<ApiGroups>('GET', '/apis');
  for (const { name: group, versions } of groups.filter(({ name }) => GROUPS.test(name))) {
    // The preferred version comes first, but some kinds, such as EnvoyFilter, are only in an older one.
    const done = new Set(SKIPPED);
    for (const { groupVersion } of versions) {
      const { resources } = await cluster.request<ApiResources>('GET', `/apis/${groupVersion}`);
      for (const { name, kind } of resources) {
        if (name.includes('/') || done.has(kind) || !(isRelevantKind(kind) || group === 'config.istio.io')) continue;
        done.add(kind);
        collections.push({ apiVersion: groupVersion, kind, path: `/apis/${groupVersion}/${name}` });
      }
    }
  }
  return collections;
}

/** Lists everything in a cluster that bears on access. It only reads. */
export async function readCluster(cluster: Cluster): Promise<Manifest[]> {
  const origin = { file: cluster.server, lineOf: () => undefined };
  const manifests: Manifest[] = [];
  for (const { apiVersion, kind, path, query } of await collectionsOf(cluster)) {
    const items = await list<Fields>(cluster, path, { query }).catch((error: unknown) => {
      // It only adds a remark to an explanation. Without any other kind, a verdict could be wrong.
      if (kind !== 'NetworkPolicy' || !hasStatus(error, 403)) throw error;
      return [];
    });
    for (const item of items) manifests.push({ value: { apiVersion, kind, ...withoutBookkeeping(item) }, origin });
  }
  return manifests;
}

function withoutBookkeeping(item: Fields): Fields {
  return isFields(item.metadata) ? { ...item, metadata: { ...item.metadata, managedFields: null } } : item;
}
