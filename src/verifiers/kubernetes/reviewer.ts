import { createHash } from 'node:crypto';
import type { Cluster } from '../../kubernetes/cluster.js';
import { refusal } from '../../protocol/reasons.js';
import { Refusal } from '../../runtime/errors.js';
import { type Clock, SECOND } from '../../runtime/time.js';
import type { Credentials } from '../verifier.js';
import type { ApiCallQueue } from './api-call-queue.js';
import { recentFailures } from './failures.js';
import { rejected, review } from './review.js';
import type { Token } from './token.js';

/** Has a token reviewed, or throws a `Refusal`. `verified` says that its signature has been checked already. */
export type Reviewer = (token: Token, verified: boolean, from: Credentials) => Promise<void>;

const WINDOW = 10 * SECOND;
const FAILURES_PER_ADDRESS = 20;

/**
 * Stands between callers and the API server. Identical reviews are merged and a rejection is remembered for a while,
 * but an acceptance never is. Tokens with a verified signature are queued per service account. Others are queued per
 * address and spend its failure budget, so good callers behind the same gateway as a bad one lose nothing by it.
 */
export function reviewerOf(
  cluster: Cluster,
  audiences: readonly string[],
  apiCalls: ApiCallQueue,
  clock: Clock,
): Reviewer {
  const underWay = new Map<string, { readonly callers: Credentials[]; readonly done: Promise<void> }>();
  const badTokens = recentFailures(WINDOW, clock);
  const badAddresses = recentFailures(WINDOW, clock);

  function checkBudget(address: string): void {
    if (badAddresses.count(address) < FAILURES_PER_ADDRESS) return;
    throw refusal('too_many_failures', 'too many bad tokens came from this address; try again shortly');
  }

  return async (token, verified, from) => {
    // One signature can be spelt in several ways, so a verified token is known by what was signed.
    const key = createHash('sha256')
      .update(verified ? token.signed : token.text)
      .digest('base64');
    if (badTokens.count(key) > 0) throw rejected('it was rejected a moment ago');
    const merged = underWay.get(key);
    if (merged) {
      merged.callers.push(from);
      return merged.done;
    }

    async function ask(signal: AbortSignal): Promise<void> {
      // Again, since the budget may have run out during the wait.
      if (!verified) checkBudget(from.address);
      await review(cluster, token, audiences, signal).catch((error: unknown) => {
        if (error instanceof Refusal) {
          badTokens.add(key);
          if (!verified) badAddresses.add(from.address);
        }
        throw error;
      });
    }
    if (!verified) checkBudget(from.address);
    const callers = [from];
    const allGone = (): boolean => callers.every((caller) => caller.cancelled?.());
    const done = apiCalls(verified ? token.subject : from.address, ask, allGone).finally(() => underWay.delete(key));
    underWay.set(key, { callers, done });
    return done;
  };
}
