import { fairQueue, type Queue, type QueueLimits } from '../runtime/queue.js';
import type { Verified } from '../verifiers/chain.js';
import type { Caller, Credentials, Verifier } from '../verifiers/verifier.js';

/** Bounds the requests that wait for a caller's back end: an API server, the store, or whatever a verifier's hooks ask. */
export interface BackEndQueues {
  run<T>(verified: Verified, request: QueuedRequest, task: () => Promise<T>): Promise<T>;
  waiting(): number;
}

interface QueuedRequest {
  readonly credentials: Credentials;
  cancelled(): boolean;
}

/** Whether the pipeline may call one of the caller's hooks, or note its certificate in the store. */
export function needsBackEnd(caller: Caller, impersonate: string | undefined): boolean {
  return Boolean(caller.admit || caller.spend || caller.enrolled || (caller.mayActFor && impersonate !== undefined));
}

/** A fair queue for each back end of each verifier, in which no caller gets more than half the slots. */
export function backEndQueues(limits: QueueLimits, backEndOf: NonNullable<Verifier['backEndOf']>): BackEndQueues {
  const queues = new Map<string, Queue>();
  return {
    run({ caller, verifier }, { credentials, cancelled }, task) {
      const name = `${verifier} ${backEndOf(credentials) ?? ''}`;
      const queue = queues.get(name) ?? fairQueue({ ...limits, share: Math.ceil(limits.concurrency / 2) });
      queues.set(name, queue);
      // All of a cluster's node agents have one identity.
      return queue.run(caller.mayActFor ? `${caller.id} ${caller.principal}` : caller.id, cancelled, task);
    },
    waiting: () => [...queues.values()].reduce((total, queue) => total + queue.waiting(), 0),
  };
}
