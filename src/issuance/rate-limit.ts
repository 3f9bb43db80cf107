import { Refusal } from '../common/errors.js';
import { type Clock, SECOND } from '../common/time.js';

/** Counts one request against `key`, or throws. */
export type RateLimit = (key: string) => void;

/** A token bucket for each key. A bucket that has filled again is forgotten, so memory follows recent callers only. */
export function rateLimit({ rate, burst }: { rate: number; burst: number }, clock: Clock): RateLimit {
  const buckets = new Map<string, { tokens: number; at: number }>();
  const level = ({ tokens, at }: { tokens: number; at: number }, now: number): number =>
    Math.min(burst, tokens + (Math.max(0, now - at) / SECOND) * rate);
  let sweepAtSize = 1024;

  return (key) => {
    const now = clock();
    if (buckets.size >= sweepAtSize) {
      for (const [idle, bucket] of buckets) if (level(bucket, now) >= burst) buckets.delete(idle);
      sweepAtSize = Math.max(1024, 2 * buckets.size);
    }
    const bucket = buckets.get(key);
    const tokens = bucket ? level(bucket, now) : burst;
    buckets.set(key, { tokens: tokens < 1 ? tokens : tokens - 1, at: now });
    if (tokens < 1) throw new Refusal('overloaded', 'rate_limited', `an identity may make ${rate} requests a second`);
  };
}
