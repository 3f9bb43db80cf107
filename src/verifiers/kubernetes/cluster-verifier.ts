import type { Cluster } from '../../kubernetes/cluster.js';
import { parseSpiffeId } from '../../pki/spiffe-id.js';
import { refusal } from '../../protocol/reasons.js';
import { repeat } from '../../runtime/repeat.js';
import { MINUTE } from '../../runtime/time.js';
import { withLineage } from '../machine.js';
import type { Caller, Credentials, VerifierContext } from '../verifier.js';
import { apiCallQueue, orOutage } from './api-call-queue.js';
import { trackFallbacks } from './fallbacks.js';
import { nodeCheck } from './node-agent.js';
import { postReview, rejected } from './review.js';
import { reviewerOf } from './reviewer.js';
import type { KubernetesVerifierSettings } from './settings.js';
import { KEY_REFRESH, signingKeys } from './signing-keys.js';
import type { Token } from './token.js';
import { watchAccounts, watchPods } from './workloads.js';

/** One cluster of the mesh. Each has its own queue, so one that is down delays no other. */
export interface ClusterVerifier {
  /** Throws a `Refusal` unless this cluster authenticates the token. */
  verify(token: Token, from: Credentials): Promise<Caller>;
  /** Whether one of this cluster's published keys signed the token. It makes no call. */
  signed(token: Token): boolean;
  /** Resolves once the first try at reading its keys and filling its indexes has ended, well or badly. */
  readonly started: Promise<unknown>;
  check(): Promise<void>;
  warnings(): string[];
  close(): Promise<void>;
}

export interface ClusterScope {
  readonly id: string;
  readonly namespaces?: readonly string[];
}

/** What the API server allows for clocks that differ. */
const LEEWAY = MINUTE;
const NO_KEYS = 'its signing keys cannot be read; bind our account to system:service-account-issuer-discovery';

export function openClusterVerifier(
  cluster: Cluster,
  { id: clusterId, namespaces }: ClusterScope,
  settings: KubernetesVerifierSettings,
  context: VerifierContext,
  signedByAnyCluster: ClusterVerifier['signed'],
): ClusterVerifier {
  const { audiences, trustedNodeAccounts } = settings;
  const { trustDomain, clock, problems } = context;
  const local = settings.mode === 'local';
  const hasNodeAgents = trustedNodeAccounts.length > 0;
  const allowed = namespaces && new Set(namespaces);
  const scope = { cluster, clusterId, admits: (namespace: string) => allowed?.has(namespace) ?? true };

  const keys = signingKeys(cluster);
  const apiCalls = apiCallQueue(clusterId, { ...settings, timeout: context.clusterOptions.timeout });
  const review = reviewerOf(cluster, audiences, apiCalls, clock);
  const fallbacks = trackFallbacks(clusterId, context);
  const pods =
    local || hasNodeAgents ? watchPods(scope, hasNodeAgents, hasNodeAgents ? context : fallbacks) : undefined;
  const accounts = local ? watchAccounts(scope, fallbacks) : undefined;
  const checkNode = pods && nodeCheck(scope, pods, apiCalls, trustDomain);

  const keysTopic = `cluster ${clusterId} keys`;
  async function readKeys(): Promise<void> {
    await keys.refresh();
    if (local && !keys.issuer()) fallbacks.note(keysTopic, NO_KEYS);
    else fallbacks.problems.clear(keysTopic);
  }
  const started = Promise.all([problems.watch(keysTopic, readKeys), pods?.started, accounts?.started]);
  const stopReading = repeat(KEY_REFRESH, () => problems.watch(keysTopic, readKeys));

  /** Local mode. It can only say yes: whatever it is unsure of is left to a review. */
  function isKnownGood({ issuer, notBefore, expiry = 0, namespace, account, ...token }: Token): boolean {
    const now = clock();
    if (!accounts?.fresh() || !pods?.fresh() || issuer !== keys.issuer() || token.otherwiseBound) return false;
    if (now < notBefore - LEEWAY || now >= expiry) return false;
    if (!token.accountUid || accounts.items.get(`${namespace}/${account}`) !== token.accountUid) return false;
    if (!token.pod) return true;
    const pod = pods.items.get(`${namespace}/${token.pod.name}`);
    return pod?.uid === token.pod.uid && !pod.deleting;
  }

  function callerOf(token: Token): Caller {
    const { namespace, account, pod } = token;
    const id = parseSpiffeId(`spiffe://${trustDomain}/ns/${namespace}/sa/${account}`);
    const principal = `kubernetes:${clusterId}/${namespace}/${account}${pod ? `/${pod.name}#${pod.uid}` : ''}`;
    const attributes = { cluster: clusterId, namespace, serviceAccount: account, ...(pod && { pod: pod.name }) };
    // Revoking one of a pod's certificates stops that pod. Nothing tells the holders of unbound tokens apart.
    const caller = pod ? withLineage({ id, principal, attributes }) : { id, principal, attributes };
    if (!checkNode || !trustedNodeAccounts.includes(`${namespace}/${account}`)) return caller;
    return { ...caller, mayActFor: (other) => checkNode(token, other) };
  }

  return {
    async verify(token, from) {
      checkAudienceAndExpiry(token, audiences, clock());
      const signature = await orOutage(clusterId, () => keys.checkSignature(token));
      if (signature === 'invalid') throw rejected(`the key of cluster ${clusterId} that it names did not sign it`);
      if (signature === 'other-issuer') {
        throw rejected(`its issuer ${quote(token.issuer)} is not that of cluster ${clusterId}; check the clusterid`);
      }
      // Clusters often share an issuer, and one's token must not be shown to another's API server.
      if (signature === 'unknown' && signedByAnyCluster(token)) {
        throw rejected(`no key of cluster ${clusterId} signed it; check the clusterid`);
      }
      const verified = signature === 'valid';
      if (!(verified && isKnownGood(token))) await review(token, verified, from);
      if (!scope.admits(token.namespace)) {
        const message = `namespace ${token.namespace} of cluster ${clusterId} may not have certificates`;
        throw refusal('namespace_denied', message);
      }
      return callerOf(token);
    },
    signed: keys.signed,
    started,
    async check() {
      await postReview(cluster, { token: 'castellan-check', audiences });
      await started;
      for (const [topic, problem] of problems.current()) {
        if (topic.startsWith(`cluster ${clusterId} `)) throw new Error(problem);
      }
    },
    warnings: fallbacks.warnings,
    async close() {
      await Promise.all([stopReading(), pods?.stop(), accounts?.stop()]);
      problems.forget(keysTopic);
    },
  };
}

/** Refuses what the API server would be sure to. */
function checkAudienceAndExpiry(token: Token, audiences: readonly string[], now: number): void {
  if (!token.audiences.some((audience) => audiences.includes(audience))) {
    const cause = `expected one of ${quote(audiences)}, received ${quote(token.audiences)}`;
    throw refusal('audience_mismatch', 'the token is meant for another audience', { cause });
  }
  if (token.expiry !== undefined && now > token.expiry + LEEWAY) {
    throw refusal('token_expired', 'the token has expired');
  }
}

/** For the audit log, of text that an unauthenticated caller chose. */
export function quote(value: unknown): string {
  return JSON.stringify(value).slice(0, 200);
}
