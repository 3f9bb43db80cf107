import { z } from 'zod';
import { NeedsOperator } from '../../runtime/errors.js';
import { formatDuration, formatTime } from '../../runtime/time.js';
import { CLOCK_KIND } from '../../store/bookkeeping.js';
import { recordsOf } from '../../store/records.js';
import type { Store } from '../../store/store.js';
import type { CaContext } from '../context.js';
import { LEAST_TOLERANCE } from './leaps.js';

// A clock that leaps is not time waited.

type Clocks = Pick<CaContext, 'store' | 'clock' | 'steadyClock' | 'leap' | 'timing'>;

const leapsIn = (store: Store) =>
  recordsOf(store, CLOCK_KIND, z.strictObject({ since: z.number(), until: z.number() }));
const LEAP = 'leap';
const elapsedIn = (store: Store) => recordsOf(store, CLOCK_KIND, z.strictObject({ time: z.number() }));
const ELAPSED = 'elapsed';

/** Throws if the wall clock has leapt ahead here or in a running server, or is at odds with the store's. */
export async function requireSoundClock({ store, clock, leap, timing }: Clocks): Promise<void> {
  const tolerance = Math.max(timing().clockSkew, LEAST_TOLERANCE);
  const seen = leap() ?? (await leapsIn(store).get(LEAP))?.value;
  const before = clock();
  if (seen && seen.since - tolerance <= before && before < seen.until) {
    throw new NeedsOperator(
      `the clock leapt ahead to ${formatTime(seen.since)}; set it right or, if it is right now, let rotation steps wait until ${formatTime(seen.until)}`,
    );
  }
  const theirs = await store.now?.();
  if (theirs === undefined) return;
  const [ahead, behind] = [before - theirs, theirs - clock()];
  if (Math.max(ahead, behind) <= tolerance) return;
  throw new NeedsOperator(
    `this machine's clock is ${formatDuration(Math.max(ahead, behind))} ${ahead > 0 ? 'ahead of' : 'behind'} the store's; rotation steps wait until the two agree, so set the wrong one right`,
  );
}

/**
 * Gives a function, to call often, that keeps a leap in the store for the processes that start after it. That says
 * whether a leap has begun or ended.
 */
export function leapPublisher({ store, leap }: Clocks): () => Promise<boolean> {
  const leaps = leapsIn(store);
  let published: number | undefined;
  return async () => {
    const seen = leap();
    if (Math.abs((seen?.until ?? 0) - (published ?? 0)) <= LEAST_TOLERANCE) return false;
    const stored = await leaps.get(LEAP);
    if (seen) await leaps.update(LEAP, () => seen);
    else if (stored && stored.value.until === published) await leaps.delete(stored);
    published = seen?.until;
    return true;
  };
}

/** So that the time which passed with no server running is made up, in the end. */
const CATCH_UP = 1.01;

/**
 * A clock for what cannot be undone: never ahead of the store's or, where the store has none, of the time that has
 * really passed in running servers. That is kept in the store, so a restart does not accept a leap.
 */
export async function cautiousClock({ store, clock, steadyClock }: Clocks): Promise<() => Promise<number>> {
  const { now: storeClock } = store;
  if (storeClock) return async () => Math.min(clock(), await storeClock());
  const elapsed = elapsedIn(store);
  const { value } = await elapsed.update(ELAPSED, (stored) => stored ?? { time: clock() });
  const start = { time: Math.min(clock(), value.time), steady: steadyClock() };
  return async () => {
    const time = Math.min(clock(), Math.ceil(start.time + CATCH_UP * (steadyClock() - start.steady)));
    await elapsed.update(ELAPSED, () => ({ time }));
    return time;
  };
}
