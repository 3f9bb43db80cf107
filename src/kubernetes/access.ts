import { readFile } from 'node:fs/promises';
import { isIPv6 } from 'node:net';
import { join } from 'node:path';
import { UsageError } from '../runtime/errors.js';

/** Where an API server is, and who we are to it. */
export interface Access {
  readonly server: URL;
  /** The namespace that we run in, or that the kubeconfig's context names. */
  readonly namespace?: string;
  /** Reads them afresh, since tokens and certificates are replaced while we run. */
  credentials(request?: CredentialsRequest): Promise<ClusterCredentials>;
}

export interface CredentialsRequest {
  /** The server has refused the last ones, whatever their expiry says. */
  readonly refused?: boolean;
  /** Ends a credential plugin. */
  readonly signal?: AbortSignal;
}

export interface ClusterCredentials {
  /** The value of the Authorization header. */
  readonly authorization?: string;
  readonly tls: { readonly ca?: string; readonly cert?: string; readonly key?: string; readonly servername?: string };
}

const MOUNT = '/var/run/secrets/kubernetes.io/serviceaccount';

/** The pod's own service account. */
export async function inCluster(env: NodeJS.ProcessEnv = process.env, mount: string = MOUNT): Promise<Access> {
  const { KUBERNETES_SERVICE_HOST: host, KUBERNETES_SERVICE_PORT: port = '443' } = env;
  if (!host) {
    throw new UsageError(
      'Kubernetes is needed, but this is not a pod (KUBERNETES_SERVICE_HOST is not set); set kubernetes.kubeconfig',
    );
  }
  const read = (name: string): Promise<string> =>
    readFile(join(mount, name), 'utf8').then(
      (text) => text.trim(),
      (cause: unknown) => {
        throw new Error("cannot read the pod's service account; check automountServiceAccountToken", { cause });
      },
    );
  return {
    server: new URL(`https://${isIPv6(host) ? `[${host}]` : host}:${port}`),
    namespace: await read('namespace'),
    credentials: async () => ({ authorization: `Bearer ${await read('token')}`, tls: { ca: await read('ca.crt') } }),
  };
}
