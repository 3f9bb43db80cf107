import type { Context } from '../runtime/context.js';
import { type Cluster, connect } from './cluster.js';
import type { KubernetesContext } from './context.js';
import { inform } from './informer.js';
import { fromKubeconfigText } from './kubeconfig.js';
import { apiPath, type KubernetesObject } from './objects.js';

export interface Closable {
  close(): Promise<void>;
}

/** The clusters that Istio's remote secrets describe, which come and go while we run. */
export interface RemoteSecrets<T> {
  /** What `open` gave for each, by cluster ID. */
  clusters(): ReadonlyMap<string, { readonly opened: T }>;
  /** Whether a cluster that is not among those may have a Secret, which cannot be read or used. */
  mayDescribe(id: string): boolean;
  readonly started: Promise<void>;
  /** Throws if the Secrets cannot be listed, or one cannot be used. */
  check(): void;
  close(): Promise<void>;
}

export interface RemoteOptions<T> {
  readonly namespace: string;
  /** The problem that is reported while a Secret cannot be used. */
  readonly topic: string;
  /** Whether the settings already say how to reach this cluster. They win. */
  isConfigured(id: string): boolean;
  open(cluster: Cluster, id: string): T;
}

interface Remote<T> {
  /** In base64. */
  readonly kubeconfig: string;
  readonly cluster: Cluster;
  readonly opened: T;
}

/** Cluster IDs, each with its kubeconfig. */
type Data = Readonly<Record<string, string>>;

export function followRemoteSecrets<T extends Closable>(
  local: Cluster,
  options: RemoteOptions<T>,
  context: Pick<Context, 'problems' | 'log'> & Pick<KubernetesContext, 'clusterOptions'>,
): RemoteSecrets<T> {
  const { problems, log } = context;
  const { topic } = options;
  const watchTopic = `${topic} watch`;
  const remotes = new Map<string, Remote<T>>();
  let closing: Promise<unknown> = Promise.resolve();

  function drop(id: string): void {
    const remote = remotes.get(id);
    remotes.delete(id);
    if (remote) closing = Promise.all([closing, remote.opened.close().finally(remote.cluster.close)]);
  }

  function adopt(id: string, secret: string, kubeconfig: string): void {
    const access = fromKubeconfigText(Buffer.from(kubeconfig, 'base64').toString(), `key ${id} of Secret ${secret}`);
    const cluster = connect(access, context.clusterOptions);
    drop(id);
    remotes.set(id, { kubeconfig, cluster, opened: options.open(cluster, id) });
    log.info({ topic, cluster: id, secret, server: cluster.server }, 'remote cluster added');
  }

  /** A kubeconfig that cannot be used leaves the one before it in place. */
  function reconcile(): void {
    const offers = new Map<string, Map<string, string>>();
    for (const [secret, data] of secrets.items) {
      for (const [id, kubeconfig] of Object.entries(data)) {
        if (!options.isConfigured(id)) offers.set(id, (offers.get(id) ?? new Map()).set(secret, kubeconfig));
      }
    }
    for (const id of remotes.keys()) {
      if (offers.has(id)) continue;
      drop(id);
      log.info({ topic, cluster: id }, 'remote cluster removed');
    }
    const faults: unknown[] = [];
    for (const [id, offered] of offers) {
      // By name, so that every replica makes the same choice.
      const [secret = '', ...others] = [...offered.keys()].sort();
      const kubeconfig = offered.get(secret) ?? '';
      if (others.length > 0) faults.push(`Secret ${secret} describes cluster ${id}, so ${others.join(', ')} cannot`);
      try {
        if (remotes.get(id)?.kubeconfig !== kubeconfig) adopt(id, secret, kubeconfig);
      } catch (error) {
        faults.push(error);
      }
    }
    if (faults.length > 0) problems.report(topic, new AggregateError(faults));
    else problems.clear(topic);
  }

  const secrets = inform<KubernetesObject & { data?: Data }, Data>(
    local,
    {
      path: apiPath`/api/v1/namespaces/${options.namespace}/secrets`,
      query: { labelSelector: 'istio/multiCluster=true' },
      topic: watchTopic,
      map: ({ data }) => data,
      onChange: reconcile,
    },
    context,
  );

  return {
    clusters: () => remotes,
    mayDescribe: (id) => !secrets.fresh() || [...secrets.items.values()].some((data) => Object.hasOwn(data, id)),
    started: secrets.started,
    check() {
      const problem = problems.current().get(watchTopic) ?? problems.current().get(topic);
      if (problem) throw new Error(problem);
    },
    async close() {
      await secrets.stop();
      for (const id of remotes.keys()) drop(id);
      await closing;
      problems.forget(topic);
    },
  };
}
