import { type Clock, SECOND } from '../../runtime/time.js';
import type { AuthorityRecord } from '../record.js';
import { endOfWait, type Timing } from '../transitions.js';

/** A leap ahead of the wall clock that has not been waited out. Its times are by the clock as it is now. */
export interface Leap {
  /** When it was seen. */
  readonly since: number;
  /** By then, whatever was being waited for has really passed. */
  readonly until: number;
}

/** A smaller step is no leap, whatever `rotation.clockSkew` says. */
export const LEAST_TOLERANCE = 2 * SECOND;

/**
 * Holds the wall clock against the steady one. Nobody can tell a fault from a correction, so a leap is accepted once
 * the time has passed that makes the difference harmless, and is forgotten if the clock is set back.
 */
export function leapDetector(
  { clock, steadyClock }: { readonly clock: Clock; readonly steadyClock: Clock },
  { minWait, clockSkew, maxTtl }: Omit<Timing, 'now'> & { readonly maxTtl: number },
  held: () => AuthorityRecord | undefined,
): () => Leap | undefined {
  const tolerance = Math.max(clockSkew, LEAST_TOLERANCE);
  function longestWait(now: number): number {
    const record = held();
    const recorded = record ? endOfWait(record, { now, minWait, clockSkew }) - now : minWait;
    // Another replica may have issued a leaf since the record was last read.
    return Math.max(recorded, maxTtl + clockSkew);
  }
  let last = { offset: clock() - steadyClock(), wait: longestWait(clock()) };
  /** `since` and `until` are by the steady clock. */
  let leap: (Leap & { offsetBefore: number }) | undefined;

  return () => {
    const [now, steady] = [clock(), steadyClock()];
    const offset = now - steady;
    if (offset - last.offset > tolerance) {
      leap = {
        offsetBefore: last.offset,
        since: steady,
        ...leap,
        until: Math.max(leap?.until ?? 0, steady + last.wait),
      };
    }
    if (leap && (steady >= leap.until || offset - leap.offsetBefore <= tolerance)) leap = undefined;
    last = { offset, wait: longestWait(now) };
    return leap && { since: Math.round(leap.since + offset), until: Math.round(leap.until + offset) };
  };
}
