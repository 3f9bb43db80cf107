import type { Context } from './context.js';
import type { Stop } from './repeat.js';
import { SECOND } from './time.js';

export const TICK = SECOND / 5;

/**
 * Runs `task` after `delay`, and again after each delay that it gives. Delays are counted on the wall clock, which
 * goes on while the machine sleeps. If that clock is set back, or `urgent` says so, the task runs at once.
 */
export function schedule(
  { clock, repeat }: Pick<Context, 'clock' | 'repeat'>,
  delay: number,
  task: () => Promise<number>,
  urgent?: () => boolean,
): Stop {
  let since = clock();
  let wait = delay;
  return repeat(TICK, async () => {
    const elapsed = clock() - since;
    if (elapsed >= 0 && elapsed < wait && !urgent?.()) return;
    wait = await task();
    since = clock();
  });
}
