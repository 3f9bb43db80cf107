import { setTimeout as sleep } from 'node:timers/promises';
import { type Cluster, connect } from '../../kubernetes/cluster.js';
import { fromKubeconfigFile } from '../../kubernetes/kubeconfig.js';
import { followRemoteSecrets } from '../../kubernetes/remote-secrets.js';
import { refusal } from '../../protocol/reasons.js';
import { building } from '../../runtime/cleanup.js';
import { SECOND } from '../../runtime/time.js';
import type { Verifier, VerifierContext } from '../verifier.js';
import { type ClusterScope, type ClusterVerifier, openClusterVerifier, quote } from './cluster-verifier.js';
import type { KubernetesVerifierSettings } from './settings.js';
import { readToken, type Token } from './token.js';

/** How long the start waits for the indexes. Until they are full, the API server is asked instead. */
const WARM_UP = 5 * SECOND;

/** Service account tokens, verified by the cluster that the `clusterid` header names. */
export function kubernetesVerifier(settings: KubernetesVerifierSettings, context: VerifierContext): Promise<Verifier> {
  return building(async (cleanup) => {
    const own = { ...settings, id: settings.clusterId };
    const ids = new Map(
      [own, ...settings.clusters].flatMap(({ id, aliases }) => [id, ...aliases].map((name) => [name, id] as const)),
    );
    const configured = new Map<string, ClusterVerifier>();
    function everyCluster(): ClusterVerifier[] {
      const remotes = [...(secrets?.clusters().values() ?? [])].map(({ opened }) => opened);
      return [...configured.values(), ...remotes];
    }
    const signedByAnyCluster = (token: Token): boolean => everyCluster().some((verifier) => verifier.signed(token));
    function add(cluster: Cluster, scope: ClusterScope): void {
      const verifier = openClusterVerifier(cluster, scope, settings, context, signedByAnyCluster);
      cleanup.add(verifier.close);
      configured.set(scope.id, verifier);
    }

    const local = await context.kubernetes();
    add(local, own);
    for (const entry of settings.clusters) {
      if (!entry.kubeconfig) continue;
      const cluster = connect(await fromKubeconfigFile(entry.kubeconfig, entry.context), context.clusterOptions);
      cleanup.add(cluster.close);
      add(cluster, entry);
    }
    const secrets =
      settings.remoteSecrets &&
      followRemoteSecrets(
        local,
        {
          namespace: settings.remoteSecrets.namespace ?? local.namespace,
          topic: 'remote secrets',
          isConfigured: (id) => configured.has(id) || (ids.get(id) ?? id) !== id,
          open: (cluster, id) =>
            openClusterVerifier(
              cluster,
              settings.clusters.find((entry) => entry.id === id) ?? { id },
              settings,
              context,
              signedByAnyCluster,
            ),
        },
        context,
      );
    cleanup.add(() => secrets?.close());

    const find = (id: string): ClusterVerifier | undefined => configured.get(id) ?? secrets?.clusters().get(id)?.opened;

    function verifierFor(name: string): ClusterVerifier {
      const id = ids.get(name) ?? name;
      const verifier = find(id);
      if (verifier) return verifier;
      if (secrets?.mayDescribe(id)) {
        throw refusal('kubernetes_unavailable', "the cluster's remote secret cannot be used just now");
      }
      const known = [...configured.keys(), ...(secrets?.clusters().keys() ?? [])];
      throw refusal('cluster_unknown', `there is no cluster ${quote(name)} here`, {
        cause: `the known clusters are ${known.join(', ')}`,
      });
    }

    const started = Promise.all([secrets?.started, ...[...configured.values()].map((verifier) => verifier.started)]);
    await Promise.race([started, sleep(WARM_UP, undefined, { ref: false })]);

    return {
      type: 'kubernetes',
      async verify(credentials) {
        const token = credentials.token && readToken(credentials.token);
        if (!token) return undefined;
        return verifierFor(credentials.header('clusterid') || own.id).verify(token, credentials);
      },
      backEndOf(credentials) {
        const name = credentials.header('clusterid') || own.id;
        const id = ids.get(name) ?? name;
        return id !== own.id && find(id) ? `cluster ${id}` : undefined;
      },
      async check() {
        await secrets?.started;
        secrets?.check();
        for (const verifier of everyCluster()) await verifier.check();
      },
      warnings: () => everyCluster().flatMap((verifier) => verifier.warnings()),
      close: cleanup.run,
    };
  });
}
