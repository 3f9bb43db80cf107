import { type Cluster, connect } from '../kubernetes/cluster.js';
import type { KubernetesContext } from '../kubernetes/context.js';
import { hasStatus } from '../kubernetes/error.js';
import { fromKubeconfigText } from '../kubernetes/kubeconfig.js';
import { list } from '../kubernetes/list.js';
import { type SecretObject, secretsPath, textsOf } from '../kubernetes/secrets.js';
import type { Certificate } from '../pki/certificate.js';
import { explain } from '../runtime/errors.js';
import { type Clock, MINUTE } from '../runtime/time.js';
import { istiodDomainOf } from './ca-secret.js';
import type { MeshSettings } from './missing-roots.js';
import { meshRoots } from './root-config-map.js';

// What a cluster can show of other CAs under our root. Istio's remote secrets name the mesh's other clusters, and let us
// look into each. Where they cannot be read, there are only hints.

export interface Search {
  readonly roots: readonly Certificate[];
  /** Then another CA has the root only if someone copied it from here, and hints do not count. */
  readonly madeHere: boolean;
  /** istiod's, if not `controllers.istioNamespace`. */
  readonly namespace?: string;
  readonly hints?: readonly string[];
}

const DEFAULT_CLUSTER_ID = 'Kubernetes';
const CHART_PODS = 'app.kubernetes.io/name=castellan,app.kubernetes.io/component=server';

export async function signsOfOtherCas(
  { controllers, verifiers }: MeshSettings,
  context: KubernetesContext,
  { roots, madeHere, namespace = controllers.istioNamespace, hints = [] }: Search,
): Promise<string[]> {
  const { rootConfigMap } = controllers;
  const ours = verifiers.filter((verifier) => verifier.type === 'kubernetes');
  const ownIds = ours.flatMap(({ clusterId, aliases }) => [clusterId, ...aliases]);
  const isVerified = (id: string): boolean =>
    ours.some(
      ({ remoteSecrets, clusters }) => remoteSecrets || clusters.some((c) => [c.id, ...c.aliases].includes(id)),
    );
  /** As a remote cluster of a primary-remote mesh is. */
  const isServed = (id: string): boolean => isVerified(id) && (madeHere || rootConfigMap.remoteClusters);

  async function signIn(remote: Cluster, id: string): Promise<string | undefined> {
    const trusted = await meshRoots(remote, namespace, rootConfigMap.name);
    if (trusted.length > 0 && !trusted.some(({ caId }) => roots.some((root) => root.caId === caId))) return undefined;
    const pods = await list(remote, '/api/v1/pods', { query: { labelSelector: CHART_PODS } });
    if (pods.length > 0) return `cluster ${id} runs a Castellan of its own`;
    return isServed(id) ? undefined : `cluster ${id} is in the mesh, and does not get its roots from this CA`;
  }

  async function ask([id, kubeconfig = '']: [string, string?]): Promise<string | undefined> {
    try {
      const remote = connect(fromKubeconfigText(kubeconfig, `the remote secret of ${id}`), context.clusterOptions);
      return await signIn(remote, id).finally(remote.close);
    } catch (error) {
      return isServed(id) ? undefined : `cluster ${id} is in the mesh, and cannot be asked: ${explain(error)}`;
    }
  }

  let secrets: SecretObject[];
  try {
    const query = { labelSelector: 'istio/multiCluster=true' };
    secrets = await list<SecretObject>(await context.kubernetes(), secretsPath(namespace), { query });
  } catch (error) {
    if (madeHere) return [];
    if (!hasStatus(error, 403)) return [`Istio's remote secrets cannot be read: ${explain(error)}`];
    // A CA that serves remote clusters has its own reason to name them. Many a lone cluster has a name too, and Istio's
    // primaries share a root that is plugged in, not one that an istiod made for itself.
    if (rootConfigMap.remoteClusters || roots.some(istiodDomainOf)) return [...hints];
    const named = ours.filter(({ clusterId }) => clusterId !== DEFAULT_CLUSTER_ID);
    return [...hints, ...named.map(({ clusterId }) => `this cluster is named ${clusterId}, as in a mesh of several`)];
  }
  const remotes = secrets.flatMap((secret) => Object.entries(textsOf(secret))).filter(([id]) => !ownIds.includes(id));
  return (await Promise.all(remotes.map(ask))).flatMap((sign) => sign ?? []);
}

/** {@link signsOfOtherCas} for a server, which asks again and again while a step is refused. */
export function recentSignsOfOtherCas(
  settings: MeshSettings,
  context: KubernetesContext & { readonly clock: Clock },
): (roots: readonly Certificate[], madeHere: boolean) => Promise<string[]> {
  let last: { key: string; at: number; signs: string[] } | undefined;
  return async (roots, madeHere) => {
    const key = roots.map(({ caId }) => caId).join();
    // Only a refusal is kept: a step that goes ahead does so on a new look.
    if (last?.key === key && last.signs.length > 0 && Math.abs(context.clock() - last.at) < MINUTE) return last.signs;
    last = { key, at: context.clock(), signs: await signsOfOtherCas(settings, context, { roots, madeHere }) };
    return last.signs;
  };
}
