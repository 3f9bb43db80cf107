import type { Cluster } from '../kubernetes/cluster.js';
import type { KubernetesContext } from '../kubernetes/context.js';
import type { Certificate } from '../pki/certificate.js';
import { someOf } from '../runtime/some-of.js';
import type { VerifierSettings } from '../verifiers/registry.js';
import { type ClusterTrustBundle, trustBundleName, trustBundlePath } from './cluster-trust-bundle.js';
import type { ControllerSettings } from './controllers/settings.js';
import { surveyClusters } from './remote-clusters.js';
import { ROOT_KEY, rootsIn, selectedConfigMaps } from './root-config-map.js';

export interface MeshSettings {
  readonly controllers: ControllerSettings;
  readonly verifiers: readonly VerifierSettings[];
}

/**
 * Says where the controllers should have put `roots` and they are not, or cannot be seen. It reads the clusters
 * themselves, so a command gets the same answer as the replica that leads.
 */
export function missingRoots(
  { controllers, verifiers }: MeshSettings,
  context: KubernetesContext,
  roots: readonly Certificate[],
): Promise<string[]> {
  const { rootConfigMap, clusterTrustBundle } = controllers;
  // Nearly all copies are alike, so they share one parse.
  const verdicts = new Map<string, boolean>();
  function holdsRoots(text = ''): boolean {
    if (!verdicts.has(text)) {
      const held = rootsIn(text).map(({ caId }) => caId);
      verdicts.set(
        text,
        roots.every(({ caId }) => held.includes(caId)),
      );
    }
    return verdicts.get(text) === true;
  }

  async function inConfigMaps(cluster: Cluster): Promise<string[]> {
    if (!rootConfigMap.enabled) return [];
    const copies = [...(await selectedConfigMaps(cluster, rootConfigMap))];
    const lacking = copies.filter(([, copy]) => !holdsRoots(copy?.data?.[ROOT_KEY])).map(([namespace]) => namespace);
    return lacking.length > 0 ? [`ConfigMap ${rootConfigMap.name} lacks the root in ${someOf(lacking)}`] : [];
  }

  async function inTrustBundle(cluster: Cluster): Promise<string[]> {
    const { enabled, name } = clusterTrustBundle;
    if (!enabled || holdsRoots((await cluster.get<ClusterTrustBundle>(trustBundlePath(name)))?.spec.trustBundle))
      return [];
    return [`ClusterTrustBundle ${trustBundleName(name)} lacks the root`];
  }

  return surveyClusters({ verifiers, remote: rootConfigMap.remoteClusters }, context, async (cluster) => [
    ...(await inConfigMaps(cluster)),
    ...(await inTrustBundle(cluster)),
  ]);
}
