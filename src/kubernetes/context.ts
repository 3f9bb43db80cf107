import type { Cleanup } from '../runtime/cleanup.js';
import { lazy } from '../runtime/once.js';
import type { Clock } from '../runtime/time.js';
import type { Cluster, ClusterOptions } from './cluster.js';
import type { KubernetesSettings } from './settings.js';

/** How many calls of one kind have been made, to all clusters together. */
export interface CallCount {
  readonly labels: { readonly method: string; readonly resource: string; readonly code: string };
  count: number;
}

export interface KubernetesContext {
  /** The cluster that the `kubernetes` settings name. Nothing is read or loaded until the first call. */
  kubernetes(): Promise<Cluster>;
  /** For connecting to further clusters on the same terms. */
  readonly clusterOptions: ClusterOptions;
  kubernetesCalls(): Iterable<CallCount>;
}

const RESOURCE = /^\/(?:api|apis\/[^/]+)\/[^/]+\/(?:namespaces\/[^/]+\/)?([^/]+)/;

export function kubernetesContext(settings: KubernetesSettings, clock: Clock, cleanup: Cleanup): KubernetesContext {
  const { kubeconfig, context, namespace, timeout } = settings;
  const calls = new Map<string, CallCount>();
  const clusterOptions: ClusterOptions = {
    timeout,
    clock,
    count(method, path, status) {
      const labels = { method, resource: RESOURCE.exec(path)?.[1] ?? 'other', code: String(status ?? 'none') };
      const key = Object.values(labels).join();
      const entry = calls.get(key) ?? { labels, count: 0 };
      entry.count++;
      calls.set(key, entry);
    },
  };
  let opened: Cluster | undefined;
  cleanup.add(() => opened?.close());

  const kubernetes = lazy(async () => {
    const [{ connect }, { inCluster }, { fromKubeconfigFile }] = await Promise.all([
      import('./cluster.js'),
      import('./access.js'),
      import('./kubeconfig.js'),
    ]);
    const access = await (kubeconfig ? fromKubeconfigFile(kubeconfig, context) : inCluster());
    opened = connect(access, { ...clusterOptions, namespace });
    return opened;
  });
  return { kubernetes, clusterOptions, kubernetesCalls: () => calls.values() };
}
