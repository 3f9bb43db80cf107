import { refusal } from '../protocol/reasons.js';
import type { Clock } from '../runtime/time.js';
import { type Rate, tokenBuckets } from '../runtime/token-bucket.js';

/** Counts one request against an identity, or throws. */
export type RateLimit = (id: string) => void;

export function rateLimit(limit: Rate, clock: Clock): RateLimit {
  const allows = tokenBuckets(limit, clock);
  return (id) => {
    if (!allows(id)) throw refusal('rate_limited', `an identity may make ${limit.rate} requests a second`);
  };
}
