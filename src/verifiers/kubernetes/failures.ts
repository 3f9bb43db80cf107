import type { Clock } from '../../runtime/time.js';

/** Counts failures by key. A count starts again `window` after its first failure. */
export interface Failures {
  add(key: string): void;
  count(key: string): number;
}

const MOST_KEYS = 50_000;

export function recentFailures(window: number, clock: Clock): Failures {
  /** Oldest first. */
  const entries = new Map<string, { count: number; since: number }>();
  const isCurrent = ({ since }: { since: number }): boolean => Math.abs(clock() - since) < window;

  return {
    add(key) {
      for (const [oldest, entry] of entries) {
        if (isCurrent(entry) && entries.size < MOST_KEYS) break;
        entries.delete(oldest);
      }
      const entry = entries.get(key);
      if (entry && isCurrent(entry)) entry.count++;
      else entries.set(key, { count: 1, since: clock() });
    },
    count(key) {
      const entry = entries.get(key);
      return entry && isCurrent(entry) ? entry.count : 0;
    },
  };
}
