import { setTimeout as sleep } from 'node:timers/promises';
import { looksLikeJoinToken } from '../protocol/join-token.js';
import { Refusal } from '../runtime/errors.js';
import { fairQueue, type Queue, type QueueLimits } from '../runtime/queue.js';
import type { Clock } from '../runtime/time.js';
import { tokenBuckets } from '../runtime/token-bucket.js';
import type { Verified } from './chain.js';
import type { Credentials, Verifier } from './verifier.js';

/** Bounds the work that is done for callers who are not known yet. */
export interface Throttle {
  verify(credentials: Credentials): Promise<Verified>;
  waiting(): number;
}

const FREE_FAILURES = { rate: 100, burst: 1000 };
/** A failure past the allowance keeps its slot for this long, which caps the rate at which an address can fail. */
const PENALTY = 100;

/** Each shape leads to other back ends, and one that hangs should hold up only the callers who need it. */
function shapeOf(token: string | undefined): string {
  if (token === undefined) return 'certificate';
  if (looksLikeJoinToken(token)) return 'join token';
  return token.startsWith('eyJ') ? 'JWT' : 'other';
}

/**
 * Fair queuing by address, where none gets more than half the slots, and within an address by connection, since good
 * callers may be behind the same gateway as a bad one. For the same reason, no address is ever shut out.
 */
export function throttled(
  verify: Throttle['verify'],
  limits: QueueLimits,
  clock: Clock,
  backEndOf?: Verifier['backEndOf'],
): Throttle {
  const queues = new Map<string, Queue>();
  const mayFail = tokenBuckets(FREE_FAILURES, clock);

  function queueFor(credentials: Credentials): Queue {
    const name = `${shapeOf(credentials.token)} ${backEndOf?.(credentials) ?? ''}`;
    const queue = queues.get(name) ?? fairQueue({ ...limits, share: Math.ceil(limits.concurrency / 2) });
    queues.set(name, queue);
    return queue;
  }

  async function attempt(credentials: Credentials): Promise<Verified> {
    try {
      return await verify(credentials);
    } catch (error) {
      const bad = error instanceof Refusal && error.kind === 'unauthenticated';
      if (bad && !mayFail(credentials.address)) await sleep(PENALTY);
      throw error;
    }
  }

  return {
    verify(credentials) {
      const { address, connection, cancelled = () => false } = credentials;
      return queueFor(credentials).run(address, cancelled, () => attempt(credentials), connection);
    },
    waiting: () => [...queues.values()].reduce((total, queue) => total + queue.waiting(), 0),
  };
}
