import type { Authority } from '../../ca/authority.js';
import type { Cluster } from '../../kubernetes/cluster.js';
import type { ConfigMapObject } from '../../kubernetes/config-maps.js';
import { list } from '../../kubernetes/list.js';
import type { KubernetesObject } from '../../kubernetes/objects.js';
import { type Certificate, writeCertificates } from '../../pki/certificate.js';
import { NeedsOperator } from '../../runtime/errors.js';
import { meshRoots, ROOT_KEY, rootsIn } from '../root-config-map.js';
import type { Publication } from './config-maps.js';
import type { ControllerSettings } from './settings.js';

export function rootPublication(name: string, authority: Authority): Publication {
  return {
    name,
    key: ROOT_KEY,
    text: () => authority.view().trust.rootsPem,
    // During a takeover istiod writes the same roots, byte for byte as in its file. We must not fight it over CRLFs.
    normalise: (found) => writeCertificates(rootsIn(found)),
  };
}

/** Throws if a mesh is running on roots that were never ours, since to publish ours would cut it off. */
export async function refuseForeignMesh(
  cluster: Cluster,
  settings: ControllerSettings,
  authority: Authority,
): Promise<void> {
  const { name } = settings.rootConfigMap;
  const copies = await meshCopies(cluster, settings);
  const { trust, record } = authority.view();
  const ours = [...[...trust.roots, ...trust.formerRoots].map(({ caId }) => caId), ...record.distrusted];
  const theirs = copies.find(({ roots }) => roots.length > 0);
  if (!theirs || copies.some(({ roots }) => roots.some(({ caId }) => ours.includes(caId)))) return;
  throw new NeedsOperator(
    `the controllers are held back, because ConfigMap ${theirs.namespace}/${name} shows a mesh that trusts only ${theirs.roots.map((root) => `"${root.name}"`)}, which is not a root of this CA; to keep that root, check controllers.istioNamespace and run \`castellan import istio\` on an empty store, or to replace it and break the mesh until every pod has restarted, delete that ConfigMap in every namespace`,
  );
}

/** Names a ConfigMap that shows a running mesh, for a store with no CA in it. */
export async function meshWitness(cluster: Cluster, settings: ControllerSettings): Promise<string | undefined> {
  const found = (await meshCopies(cluster, settings)).find(({ roots }) => roots.length > 0);
  return (
    found &&
    `ConfigMap ${found.namespace}/${settings.rootConfigMap.name} shows a mesh that trusts ${found.roots.map(({ name }) => `"${name}"`)} (if that is istiod's root, run \`castellan import istio\`)`
  );
}

interface Copy {
  readonly namespace: string;
  readonly roots: readonly Certificate[];
}

async function meshCopies(cluster: Cluster, { istioNamespace, rootConfigMap }: ControllerSettings): Promise<Copy[]> {
  const roots = await meshRoots(cluster, istioNamespace, rootConfigMap.name);
  // With none there, istiod may be running in another namespace than we were told.
  return roots.length === 0 && rootConfigMap.enabled
    ? selectedCopies(cluster, rootConfigMap)
    : [{ namespace: istioNamespace, roots }];
}

/** The roots in the ConfigMaps that we would overwrite: each different text once, with a namespace that has it. */
async function selectedCopies(
  cluster: Cluster,
  { name, namespaceSelector: labelSelector }: ControllerSettings['rootConfigMap'],
): Promise<Copy[]> {
  const namespaces = await list<KubernetesObject>(cluster, '/api/v1/namespaces', { query: { labelSelector } });
  const selected = new Set(namespaces.map(({ metadata }) => metadata.name));
  const query = { fieldSelector: `metadata.name=${name}` };
  const places = new Map<string, string>();
  for (const { metadata, data } of await list<ConfigMapObject>(cluster, '/api/v1/configmaps', { query })) {
    const { namespace = '' } = metadata;
    if (selected.has(namespace)) places.set(data?.[ROOT_KEY] ?? '', namespace);
  }
  return [...places].map(([text, namespace]) => ({ namespace, roots: rootsIn(text) }));
}
