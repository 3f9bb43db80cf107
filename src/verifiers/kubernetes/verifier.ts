import { setTimeout as sleep } from 'node:timers/promises';
import { type Cluster, connect } from '../../kubernetes/cluster.js';
import { fromKubeconfigFile } from '../../kubernetes/kubeconfig.js';
import { building } from '../../runtime/cleanup.js';
import { Refusal } from '../../runtime/errors.js';
import { SECOND } from '../../runtime/time.js';
import type { Verifier, VerifierContext } from '../verifier.js';
import { type Member, type Membership, openMember, quote } from './cluster-verifier.js';
import { followRemoteSecrets } from './remote-secrets.js';
import type { KubernetesVerifierSettings } from './settings.js';
import { readToken } from './token.js';

/** How long the start waits for the indexes. Until they are full, the API server is asked instead. */
const WARM_UP = 5 * SECOND;

/** Service account tokens, judged by the cluster that the `clusterid` header names. */
export function kubernetesVerifier(settings: KubernetesVerifierSettings, context: VerifierContext): Promise<Verifier> {
  return building(async (cleanup) => {
    const own = { ...settings, id: settings.clusterId };
    const ids = new Map(
      [own, ...settings.clusters].flatMap(({ id, aliases }) => [id, ...aliases].map((name) => [name, id] as const)),
    );
    const configured = new Map<string, Member>();
    function add(cluster: Cluster, membership: Membership): void {
      const member = openMember(cluster, membership, settings, context);
      cleanup.add(member.close);
      configured.set(membership.id, member);
    }

    const home = await context.kubernetes();
    add(home, own);
    for (const entry of settings.clusters) {
      if (!entry.kubeconfig) continue;
      const cluster = connect(await fromKubeconfigFile(entry.kubeconfig, entry.context), context.clusterOptions);
      cleanup.add(cluster.close);
      add(cluster, entry);
    }
    const secrets =
      settings.remoteSecrets &&
      followRemoteSecrets(
        home,
        {
          namespace: settings.remoteSecrets.namespace ?? home.namespace,
          isConfigured: (id) => configured.has(id) || (ids.get(id) ?? id) !== id,
          open: (cluster, id) =>
            openMember(cluster, settings.clusters.find((entry) => entry.id === id) ?? { id }, settings, context),
        },
        context,
      );
    cleanup.add(() => secrets?.close());

    const find = (id: string): Member | undefined => configured.get(id) ?? secrets?.members().get(id)?.member;

    function memberFor(name: string): Member {
      const id = ids.get(name) ?? name;
      const member = find(id);
      if (member) return member;
      if (secrets?.mayDescribe(id)) {
        throw new Refusal(
          'unavailable',
          'kubernetes_unavailable',
          "the cluster's remote secret cannot be used just now",
        );
      }
      const known = [...configured.keys(), ...(secrets?.members().keys() ?? [])];
      throw new Refusal('unauthenticated', 'cluster_unknown', `there is no cluster ${quote(name)} here`, {
        cause: `the known clusters are ${known.join(', ')}`,
      });
    }

    const started = Promise.all([secrets?.started, ...[...configured.values()].map((member) => member.started)]);
    await Promise.race([started, sleep(WARM_UP, undefined, { ref: false })]);

    return {
      type: 'kubernetes',
      async verify(credentials) {
        const token = credentials.token && readToken(credentials.token);
        if (!token) return undefined;
        return memberFor(credentials.header('clusterid') || own.id).verify(token, credentials);
      },
      backEndOf(credentials) {
        const name = credentials.header('clusterid') || own.id;
        const id = ids.get(name) ?? name;
        return id !== own.id && find(id) ? `cluster ${id}` : undefined;
      },
      async check() {
        await secrets?.started;
        secrets?.check();
        for (const member of configured.values()) await member.check();
        for (const { member } of secrets?.members().values() ?? []) await member.check();
      },
      close: cleanup.run,
    };
  });
}
