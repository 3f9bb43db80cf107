import type { Cluster } from '../kubernetes/cluster.js';
import { type ConfigMapObject, configMapPath } from '../kubernetes/config-maps.js';
import { list } from '../kubernetes/list.js';
import type { KubernetesObject } from '../kubernetes/objects.js';
import { type Certificate, readCertificates } from '../pki/certificate.js';
import { PkiError } from '../pki/error.js';

export const ROOT_KEY = 'root-cert.pem';
/** istiod skips these too. */
export const SKIPPED_NAMESPACES = ['kube-public', 'kube-node-lease', 'local-path-storage'];

/** The certificates in text that anyone may have edited. There are none in what cannot be read. */
export function rootsIn(text: string): Certificate[] {
  try {
    return readCertificates(text);
  } catch (error) {
    if (error instanceof PkiError) return [];
    throw error;
  }
}

/** The roots that a running mesh trusts, going by the ConfigMap in istiod's namespace. None if there is no mesh. */
export async function meshRoots(cluster: Cluster, namespace: string, name: string): Promise<Certificate[]> {
  const configMap = await cluster.get<ConfigMapObject>(configMapPath(namespace, name));
  return rootsIn(configMap?.data?.[ROOT_KEY] ?? '');
}

/** Each namespace that should have the ConfigMap, with its copy if it has one. */
export async function selectedConfigMaps(
  cluster: Cluster,
  { name, namespaceSelector: labelSelector }: { readonly name: string; readonly namespaceSelector?: string },
): Promise<Map<string, ConfigMapObject | undefined>> {
  const namespaces = await list<KubernetesObject>(cluster, '/api/v1/namespaces', { query: { labelSelector } });
  const query = { fieldSelector: `metadata.name=${name}` };
  const copies = await list<ConfigMapObject>(cluster, '/api/v1/configmaps', { query });
  const byNamespace = new Map(copies.map((copy) => [copy.metadata.namespace, copy]));
  return new Map(
    namespaces
      .filter(({ metadata }) => !metadata.deletionTimestamp && !SKIPPED_NAMESPACES.includes(metadata.name))
      .map(({ metadata }) => [metadata.name, byNamespace.get(metadata.name)]),
  );
}
