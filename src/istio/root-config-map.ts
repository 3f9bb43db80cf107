import type { Cluster } from '../kubernetes/cluster.js';
import { type ConfigMapObject, configMapPath } from '../kubernetes/config-maps.js';
import { type Certificate, readCertificates } from '../pki/certificate.js';
import { PkiError } from '../pki/error.js';

export const ROOT_KEY = 'root-cert.pem';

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
