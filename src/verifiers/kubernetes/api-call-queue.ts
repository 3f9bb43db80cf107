import { KubernetesError, retryAfterOf } from '../../kubernetes/error.js';
import { orUnavailable, refusal } from '../../protocol/reasons.js';
import { outsideCalls } from '../../runtime/outside.js';
import { fairQueue } from '../../runtime/queue.js';
import { SECOND } from '../../runtime/time.js';

/** Runs a call to one API server under fair queuing by `key`. Throws only a `Refusal`. */
export type ApiCallQueue = <T>(
  key: string,
  call: (signal: AbortSignal) => Promise<T>,
  cancelled?: () => boolean,
) => Promise<T>;

/** Istio's clients set no deadline, so this stands in for one. */
const LONGEST_WAIT = 30 * SECOND;

export function apiCallQueue(
  clusterId: string,
  limits: { concurrency: number; queue: number; timeout: number },
): ApiCallQueue {
  const { concurrency, queue: capacity, timeout } = limits;
  const queue = fairQueue({ concurrency, capacity });
  const transient = (error: unknown): boolean => error instanceof KubernetesError && error.transient;
  const attempt = outsideCalls(`cluster ${clusterId}`, { concurrency, timeout, transient, retryAfter: retryAfterOf });

  return (key, call, cancelled) => {
    const deadline = performance.now() + LONGEST_WAIT;
    const task = () => {
      if (performance.now() < deadline) return attempt(call, { deadline });
      throw refusal('queue_timeout', `cluster ${clusterId} is answering too slowly; try again`);
    };
    return orOutage(clusterId, () => queue.run(key, () => cancelled?.() ?? false, task));
  };
}

export function orOutage<T>(clusterId: string, call: () => Promise<T>): Promise<T> {
  return orUnavailable(
    'kubernetes_unavailable',
    `the API server of cluster ${clusterId} cannot be asked just now`,
    call,
  );
}
