import { pages } from '../../kubernetes/list.js';
import { apiPath } from '../../kubernetes/objects.js';
import type { SpiffeId } from '../../pki/spiffe-id.js';
import { refusal } from '../../protocol/reasons.js';
import type { Refusal } from '../../runtime/errors.js';
import type { ApiCallQueue } from './api-call-queue.js';
import type { Token } from './token.js';
import { type Placement, type Pod, type PodIndex, type PodObject, podOf, type Scope } from './workloads.js';

/** Throws a `Refusal` unless the node agent that holds `token` shares a node with a pod of identity `id`. */
export type NodeCheck = (token: Token, id: SpiffeId) => Promise<void>;

const WORKLOAD = /^spiffe:\/\/([^/]+)\/ns\/([a-z0-9-]{1,63})\/sa\/([a-z0-9.-]{1,253})$/;

/** The caller is not told why, since that would show it what runs elsewhere. */
function denied(cause: string): Refusal {
  const message = 'a node agent may ask only for the identity of a pod on its own node';
  return refusal('impersonation_denied', message, { cause });
}

/** The index can only say yes. It may lag behind a pod that has just started, so a no comes from the API server. */
export function nodeCheck(
  { cluster, admits }: Scope,
  pods: PodIndex,
  apiCalls: ApiCallQueue,
  trustDomain: string,
): NodeCheck {
  async function nodeOf({ namespace, account, pod: bound, subject }: Token): Promise<string> {
    if (!bound) throw denied("the caller's token is not bound to a pod");
    const { name, uid } = bound;
    function nodeIn(pod: Pod | undefined): string | undefined {
      const [node] = pod?.placement?.split('/') ?? [];
      return pod?.uid === uid && pod.placement === `${node}/${namespace}/${account}` ? node : undefined;
    }
    const indexed = pods.fresh() && nodeIn(pods.items.get(`${namespace}/${name}`));
    if (indexed) return indexed;
    const path = apiPath`/api/v1/namespaces/${namespace}/pods/${name}`;
    const object = await apiCalls(`${subject}/${name}`, (signal) => cluster.get<PodObject>(path, { signal }));
    const node = nodeIn(object && podOf(object));
    if (!node) throw denied(`the caller's pod ${namespace}/${name} is not running on any node`);
    return node;
  }

  return async (token, id) => {
    const [, domain, namespace, account] = WORKLOAD.exec(id) ?? [];
    if (domain !== trustDomain || !namespace || !account) throw denied(`${id} is not a service account's identity`);
    if (!admits(namespace)) throw denied(`namespace ${namespace} is not allowed for this cluster`);
    const node = await nodeOf(token);
    const placement: Placement = `${node}/${namespace}/${account}`;
    if (pods.fresh() && pods.hasPod(placement)) return;

    const path = apiPath`/api/v1/namespaces/${namespace}/pods`;
    const query = { fieldSelector: `spec.nodeName=${node},spec.serviceAccountName=${account}` };
    const found = await apiCalls(`node ${node}`, async (signal) => {
      for await (const { items } of pages<PodObject>(cluster, path, { query, signal })) {
        if (items.some((pod) => podOf(pod).placement === placement)) return true;
      }
      return false;
    });
    if (!found) throw denied(`no pod of ${namespace}/${account} is on node ${node}`);
  };
}
