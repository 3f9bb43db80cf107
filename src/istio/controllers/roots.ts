import type { Authority } from '../../ca/authority.js';
import type { Cluster } from '../../kubernetes/cluster.js';
import { type ConfigMapObject, configMapPath } from '../../kubernetes/config-maps.js';
import { list } from '../../kubernetes/list.js';
import type { KubernetesObject } from '../../kubernetes/objects.js';
import { MANAGED_BY } from '../../kubernetes/secrets.js';
import { type Certificate, writeCertificates } from '../../pki/certificate.js';
import { NeedsOperator } from '../../runtime/errors.js';
import { ROOT_KEY, rootsIn } from '../root-config-map.js';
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

/**
 * Names a ConfigMap that shows a running mesh, for a store with no CA in it. With `onlyOurs`, it must be one that
 * Castellan has written.
 */
export async function meshWitness(
  cluster: Cluster,
  settings: ControllerSettings,
  onlyOurs: boolean,
): Promise<string | undefined> {
  const found = (await meshCopies(cluster, settings)).find(
    ({ roots, ours }) => roots.length > 0 && (ours || !onlyOurs),
  );
  if (!found) return undefined;
  const name = `ConfigMap ${found.namespace}/${settings.rootConfigMap.name}`;
  const roots = found.roots.map((root) => `"${root.name}"`);
  return found.ours
    ? `${name} has ${roots}, which Castellan published`
    : `${name} shows a mesh that trusts ${roots} (to take it over from istiod, run \`castellan import istio\`)`;
}

interface Copy {
  readonly namespace: string;
  readonly roots: readonly Certificate[];
  readonly ours: boolean;
}

function copyOf({ metadata, data }: ConfigMapObject): Copy {
  const ours = Object.entries(MANAGED_BY).every(([label, value]) => metadata.labels?.[label] === value);
  return { namespace: metadata.namespace ?? '', roots: rootsIn(data?.[ROOT_KEY] ?? ''), ours };
}

async function meshCopies(cluster: Cluster, { istioNamespace, rootConfigMap }: ControllerSettings): Promise<Copy[]> {
  const inIstioNamespace = await cluster.get<ConfigMapObject>(configMapPath(istioNamespace, rootConfigMap.name));
  const copies = inIstioNamespace ? [copyOf(inIstioNamespace)] : [];
  // With none there, istiod may be running in another namespace than we were told.
  return !copies[0]?.roots.length && rootConfigMap.enabled ? selectedCopies(cluster, rootConfigMap) : copies;
}

/** The roots in the ConfigMaps that we would overwrite: each different text once, with a namespace that has it. */
async function selectedCopies(
  cluster: Cluster,
  { name, namespaceSelector: labelSelector }: ControllerSettings['rootConfigMap'],
): Promise<Copy[]> {
  const namespaces = await list<KubernetesObject>(cluster, '/api/v1/namespaces', { query: { labelSelector } });
  const selected = new Set(namespaces.map(({ metadata }) => metadata.name));
  const query = { fieldSelector: `metadata.name=${name}` };
  const byText = new Map<string | undefined, ConfigMapObject>();
  for (const configMap of await list<ConfigMapObject>(cluster, '/api/v1/configmaps', { query })) {
    if (selected.has(configMap.metadata.namespace ?? '')) byText.set(configMap.data?.[ROOT_KEY], configMap);
  }
  return [...byText.values()].map(copyOf);
}
