import type { Authority } from '../../ca/authority.js';
import type { Cluster } from '../../kubernetes/cluster.js';
import { type ConfigMapObject, configMapPath } from '../../kubernetes/config-maps.js';
import type { ObjectMeta } from '../../kubernetes/objects.js';
import { MANAGED_BY } from '../../kubernetes/secrets.js';
import { type Certificate, writeCertificates } from '../../pki/certificate.js';
import { NeedsOperator } from '../../runtime/errors.js';
import { type ClusterTrustBundle, trustBundlePath } from '../cluster-trust-bundle.js';
import { ROOT_KEY, rootsIn, selectedConfigMaps } from '../root-config-map.js';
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

const FOREIGN = {
  own: {
    outcome: 'the controllers are held back',
    toKeep: 'check controllers.istioNamespace and run `castellan import istio` on an empty store',
  },
  remote: {
    outcome: 'nothing is written to this cluster',
    toKeep: 'remove the cluster from the verifier or delete its remote secret',
  },
};

/**
 * Throws if a mesh is running on roots that were never ours, since to publish ours would cut it off. A remote cluster
 * may trust one of ours and still sign under its own, so there no other root may be listed, unless Castellan wrote it.
 */
export async function refuseForeignMesh(
  cluster: Cluster,
  settings: ControllerSettings,
  authority: Pick<Authority, 'view'>,
  which: keyof typeof FOREIGN,
): Promise<void> {
  const kinds = [
    { copies: await configMapCopies(cluster, settings), remove: 'that ConfigMap in every namespace' },
    { copies: await trustBundleCopies(cluster, settings), remove: 'that ClusterTrustBundle' },
  ];
  const { outcome, toKeep } = FOREIGN[which];
  const { trust, record } = authority.view();
  const ours = [...[...trust.roots, ...trust.formerRoots].map(({ caId }) => caId), ...record.distrusted];
  const isOurs = ({ caId }: Certificate): boolean => ours.includes(caId);
  const showsOurMesh = (copy: Copy): boolean =>
    copy.roots.some(isOurs) && (which === 'own' || copy.ours || copy.roots.every(isOurs));
  for (const { copies, remove } of kinds) {
    const theirs = copies.find(({ roots }) => roots.length > 0);
    if (!theirs || copies.some(showsOurMesh)) continue;
    const foreign = theirs.roots.filter((root) => !isOurs(root)).map(({ name }) => `"${name}"`);
    const trusts = theirs.roots.some(isOurs) ? 'also trusts' : 'trusts only';
    throw new NeedsOperator(
      `${outcome}, because ${theirs.origin} shows a mesh that ${trusts} ${foreign}, which is not a root of this CA; to keep that root, ${toKeep}, or to replace it and break the mesh until every pod has restarted, delete ${remove}`,
    );
  }
}

/**
 * Names an object that shows a running mesh, for a store with no CA in it. With `onlyOurs`, it must be one that
 * Castellan has written.
 */
export async function meshWitness(
  cluster: Cluster,
  settings: ControllerSettings,
  onlyOurs: boolean,
): Promise<string | undefined> {
  const copies = [...(await configMapCopies(cluster, settings)), ...(await trustBundleCopies(cluster, settings))];
  const found = copies.find(({ roots, ours }) => roots.length > 0 && (ours || !onlyOurs));
  if (!found) return undefined;
  const roots = found.roots.map((root) => `"${root.name}"`);
  return found.ours
    ? `${found.origin} has ${roots}, which Castellan published`
    : `${found.origin} shows a mesh that trusts ${roots} (to take it over from istiod, run \`castellan import istio\`)`;
}

/** The roots in one object. */
interface Copy {
  readonly origin: string;
  readonly roots: readonly Certificate[];
  readonly ours: boolean;
}

function copyOf(kind: string, { namespace, name, labels }: ObjectMeta, text = ''): Copy {
  const ours = Object.entries(MANAGED_BY).every(([label, value]) => labels?.[label] === value);
  return { origin: `${kind} ${namespace ? `${namespace}/` : ''}${name}`, roots: rootsIn(text), ours };
}

const configMapCopy = ({ metadata, data }: ConfigMapObject): Copy => copyOf('ConfigMap', metadata, data?.[ROOT_KEY]);

async function configMapCopies(cluster: Cluster, settings: ControllerSettings): Promise<Copy[]> {
  const { istioNamespace, rootConfigMap } = settings;
  const inIstioNamespace = await cluster.get<ConfigMapObject>(configMapPath(istioNamespace, rootConfigMap.name));
  const copies = inIstioNamespace ? [configMapCopy(inIstioNamespace)] : [];
  if (copies[0]?.roots.length || !rootConfigMap.enabled) return copies;

  // With none there, istiod may be running in another namespace than we were told. Each different text counts once.
  const byText = new Map<string | undefined, ConfigMapObject>();
  for (const copy of (await selectedConfigMaps(cluster, rootConfigMap)).values()) {
    if (copy) byText.set(copy.data?.[ROOT_KEY], copy);
  }
  return [...byText.values()].map(configMapCopy);
}

export async function trustBundleCopies(cluster: Cluster, { clusterTrustBundle }: ControllerSettings): Promise<Copy[]> {
  if (!clusterTrustBundle.enabled) return [];
  const found = await cluster.get<ClusterTrustBundle>(trustBundlePath(clusterTrustBundle.name));
  return found ? [copyOf('ClusterTrustBundle', found.metadata, found.spec.trustBundle)] : [];
}
