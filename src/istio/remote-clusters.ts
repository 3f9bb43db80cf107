import { type Cluster, connect } from '../kubernetes/cluster.js';
import type { KubernetesContext } from '../kubernetes/context.js';
import { fromKubeconfigFile } from '../kubernetes/kubeconfig.js';
import { type Closable, followRemoteSecrets } from '../kubernetes/remote-secrets.js';
import { building } from '../runtime/cleanup.js';
import type { Context } from '../runtime/context.js';
import { explain } from '../runtime/errors.js';
import { createLog } from '../runtime/log.js';
import { trackProblems } from '../runtime/problems.js';
import type { KubernetesVerifierSettings } from '../verifiers/kubernetes/settings.js';
import type { VerifierSettings } from '../verifiers/registry.js';

export interface RemoteClusters extends Closable {
  /** Waits for the remote secrets. Throws if there may be a cluster that has not been opened. */
  requireAll(): Promise<void>;
}

const kubernetesVerifiers = (verifiers: readonly VerifierSettings[]): KubernetesVerifierSettings[] =>
  verifiers.filter((verifier) => verifier.type === 'kubernetes');

/** Calls `open` for each other cluster that a Kubernetes verifier knows, and closes the result when the cluster goes. */
export function followRemoteClusters(
  verifiers: readonly VerifierSettings[],
  open: (cluster: Cluster, id: string) => Closable,
  context: KubernetesContext & Pick<Context, 'problems' | 'log'>,
): Promise<RemoteClusters> {
  return building(async (cleanup) => {
    const local = await context.kubernetes();
    const all = kubernetesVerifiers(verifiers);
    const entries = all.flatMap(({ clusters }) => clusters);
    const configured = new Set(all.map(({ clusterId }) => clusterId));
    for (const { id, kubeconfig, context: name } of entries) {
      if (!kubeconfig || configured.has(id)) continue;
      configured.add(id);
      const cluster = connect(await fromKubeconfigFile(kubeconfig, name), context.clusterOptions);
      cleanup.add(cluster.close);
      cleanup.add(open(cluster, id).close);
    }

    const aliases = [...all, ...entries].flatMap(({ aliases }) => aliases);
    const isConfigured = (id: string): boolean =>
      configured.has(id) || (aliases.includes(id) && !entries.some((entry) => entry.id === id));
    const namespaces = all.flatMap(({ remoteSecrets: from }) => (from ? [from.namespace ?? local.namespace] : []));
    const sources = [...new Set(namespaces)].map((namespace) => {
      const topic = `controllers.remote-secrets.${namespace}`;
      const secrets = followRemoteSecrets(local, { namespace, topic, isConfigured, open }, context);
      cleanup.add(secrets.close);
      return secrets;
    });
    return {
      async requireAll() {
        await Promise.all(sources.map(({ started }) => started));
        for (const source of sources) source.check();
      },
      close: cleanup.run,
    };
  });
}

/**
 * Asks our own cluster and, with `remote`, every other, all at once. `faultsIn` gives what is amiss in one. A cluster
 * that cannot be asked is a fault too. Each fault comes with the name of its cluster.
 */
export async function surveyClusters(
  { verifiers, remote }: { readonly verifiers: readonly VerifierSettings[]; readonly remote: boolean },
  context: KubernetesContext,
  faultsIn: (cluster: Cluster) => Promise<string[]>,
): Promise<string[]> {
  const ask = async (id: string, cluster: Cluster): Promise<string[]> => {
    const faults = await faultsIn(cluster).catch((error: unknown) => [explain(error)]);
    return faults.map((fault) => (remote ? `cluster ${id}: ${fault}` : fault));
  };
  const answers = [ask(kubernetesVerifiers(verifiers)[0]?.clusterId ?? '', await context.kubernetes())];
  if (!remote) return (await Promise.all(answers)).flat();

  function open(cluster: Cluster, id: string): Closable {
    const answer = ask(id, cluster);
    answers.push(answer);
    return { close: async () => void (await answer) };
  }
  // What is wrong with a remote secret is part of the answer, and no problem of this process.
  const log = createLog('silent');
  try {
    const clusters = await followRemoteClusters(verifiers, open, { ...context, log, problems: trackProblems(log) });
    await clusters.requireAll().finally(clusters.close);
  } catch (error) {
    answers.push(Promise.resolve([`not every remote cluster is known: ${explain(error)}`]));
  }
  return (await Promise.all(answers)).flat();
}
