import { repeat, type Stop } from './repeat.js';
import { type Clock, SECOND } from './time.js';

export const TICK = SECOND / 5;

/**
 * Runs `task` after `delay`, and again after each delay that it gives. Delays are counted on the wall clock, which
 * goes on while the machine sleeps. If that clock is set back, the task runs at once.
 */
export function schedule(clock: Clock, delay: number, task: () => Promise<number>): Stop {
  let since = clock();
  let wait = delay;
  return repeat(TICK, async () => {
    const elapsed = clock() - since;
    if (elapsed >= 0 && elapsed < wait) return;
    wait = await task();
    since = clock();
  });
}
