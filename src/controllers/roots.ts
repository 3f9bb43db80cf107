import type { Authority } from '../authority/authority.js';
import { NeedsOperator } from '../common/errors.js';
import { meshRoots, ROOT_KEY, rootsIn } from '../istio/root-config-map.js';
import type { Cluster } from '../kubernetes/cluster.js';
import { writeCertificates } from '../pki/certificate.js';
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
  { istioNamespace, rootConfigMap: { name } }: ControllerSettings,
  authority: Authority,
): Promise<void> {
  const theirs = await meshRoots(cluster, istioNamespace, name);
  const { trust, record } = authority.view();
  const ours = [...[...trust.roots, ...trust.formerRoots].map(({ caId }) => caId), ...record.distrusted];
  if (theirs.length === 0 || theirs.some(({ caId }) => ours.includes(caId))) return;
  throw new NeedsOperator(
    `the controllers are held back, because the mesh trusts only ${theirs.map((root) => `"${root.name}"`)}, which is not a root of this CA; to keep that root, run \`castellan import istio\` on an empty store, or to replace it and break the mesh until every pod has restarted, delete ConfigMap ${istioNamespace}/${name}`,
  );
}
