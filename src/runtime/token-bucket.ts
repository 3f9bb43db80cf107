import { type Clock, SECOND } from './time.js';

export interface Rate {
  /** Per second. */
  readonly rate: number;
  readonly burst: number;
}

/** Counts one event against `key`, and says whether it was within the rate. */
export type RateLimiter = (key: string) => boolean;

/** A token bucket for each key. A bucket that has filled again is forgotten, so memory follows recent callers only. */
export function tokenBuckets({ rate, burst }: Rate, clock: Clock): RateLimiter {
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
    return tokens >= 1;
  };
}
