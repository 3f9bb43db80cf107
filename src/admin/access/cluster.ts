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

/** Lists everything in a cluster that bears on access. It only reads, and never asks for a Secret. */
export async function readCluster(cluster: Cluster): Promise<Manifest[]> {
  const origin = { file: cluster.server, lineOf: () => undefined };
  const manifests: Manifest[] = [];
  async function add(apiVersion: string, kind: string, path: string, query?: Query): Promise<void> {
    for (const item of await list<Fields>(cluster, path, { query }))
      manifests.push({ value: { apiVersion, kind, ...withoutBookkeeping(item) }, origin });
  }

  for (const kind of ['Namespace', 'Service', 'Pod']) await add('v1', kind, `/api/v1/${kind.toLowerCase()}s`);
  await add('v1', 'ConfigMap', '/api/v1/configmaps', { fieldSelector: 'metadata.name=istio' });
  // A revision's is istio-REVISION.
  await add('v1', 'ConfigMap', '/api/v1/configmaps', { labelSelector: 'istio.io/rev,istio.io/rev!=default' });

  const { groups } = await cluster.request<ApiGroups>('GET', '/apis');
  for (const { name: group, versions } of groups.filter(({ name }) => GROUPS.test(name))) {
    // The preferred version comes first, but some kinds, such as EnvoyFilter, are only in an older one.
    const done = new Set(SKIPPED);
    for (const { groupVersion } of versions) {
      const { resources } = await cluster.request<ApiResources>('GET', `/apis/${groupVersion}`);
      for (const { name, kind } of resources) {
        if (name.includes('/') || done.has(kind) || !(isRelevantKind(kind) || group === 'config.istio.io')) continue;
        done.add(kind);
        await add(groupVersion, kind, `/apis/${groupVersion}/${name}`).catch((error: unknown) => {
          // It only adds a remark to an explanation. Without any other kind, a verdict could be wrong.
          if (kind !== 'NetworkPolicy' || !hasStatus(error, 403)) throw error;
        });
      }
    }
  }
  return manifests;
}

function withoutBookkeeping(item: Fields): Fields {
  return isFields(item.metadata) ? { ...item, metadata: { ...item.metadata, managedFields: null } } : item;
}
