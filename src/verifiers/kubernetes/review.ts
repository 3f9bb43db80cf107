import type { Cluster } from '../../kubernetes/cluster.js';
import { KubernetesError } from '../../kubernetes/error.js';
import { refusal } from '../../protocol/reasons.js';
import type { Refusal } from '../../runtime/errors.js';
import type { Token } from './token.js';

interface ReviewStatus {
  readonly authenticated?: boolean;
  readonly audiences?: readonly string[];
  readonly error?: string;
  readonly user?: {
    readonly username?: string;
    readonly groups?: readonly string[];
    readonly extra?: Readonly<Record<string, readonly string[]>>;
  };
}

/** An API server that cannot reach etcd still answers 201, and says so only in `status.error`. */
const OUTAGE = /etcdserver|rpc error|deadline exceeded|context canceled|timed out|timeout|connection refused/i;
/** Names, which a tenant chooses. */
const QUOTED = /"[^"]*"|\S+\/\S+/g;

export function rejected(cause: string): Refusal {
  return refusal('token_invalid', 'the cluster does not accept the token', { cause });
}

export async function postReview(
  cluster: Cluster,
  spec: { token: string; audiences: readonly string[] },
  signal?: AbortSignal,
): Promise<ReviewStatus> {
  const body = { apiVersion: 'authentication.k8s.io/v1', kind: 'TokenReview', spec };
  const path = '/apis/authentication.k8s.io/v1/tokenreviews';
  return (await cluster.request<{ status: ReviewStatus }>('POST', path, { body, signal })).status;
}

/** Throws unless the API server authenticates the very account, pod and audience that the token claims. */
export async function review(
  cluster: Cluster,
  token: Token,
  audiences: readonly string[],
  signal: AbortSignal,
): Promise<void> {
  const { authenticated, error, user, ...status } = await postReview(cluster, { token: token.text, audiences }, signal);
  if (error) {
    // A webhook authenticator's error may quote the token.
    const message = error.replaceAll(token.signature, '…');
    throw OUTAGE.test(message.replace(QUOTED, '')) ? new KubernetesError(message, 503) : rejected(message);
  }
  if (authenticated !== true) throw rejected('the review gave no reason');
  // An authenticator that knows nothing of audiences accepts any, and leaves this out.
  if (!status.audiences?.some((audience) => audiences.includes(audience))) {
    throw rejected('the review confirmed none of our audiences');
  }
  if (user?.username !== token.subject || !user.groups?.includes('system:serviceaccounts')) {
    throw rejected('the review named another user than the service account in the token');
  }
  const extra = (name: string): string | undefined => user.extra?.[`authentication.kubernetes.io/${name}`]?.[0];
  if (extra('pod-name') !== token.pod?.name || extra('pod-uid') !== token.pod?.uid) {
    throw rejected('the review named another pod than the token');
  }
}
