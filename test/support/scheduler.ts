import { repeat } from '../../src/runtime/repeat.js';
import { SECOND } from '../../src/runtime/time.js';

/**
 * A scheduler whose work a test can run at once, in place of waiting for it. With `timers: false` nothing runs
 * between ticks.
 */
export function testScheduler({ timers = true } = {}) {
  const loops = new Set<{ interval: number; run(): Promise<unknown> }>();

  function scheduler(interval: number, task: () => Promise<unknown>) {
    let last: Promise<unknown> = Promise.resolve();
    const loop = {
      interval,
      run() {
        last = last.then(() => loops.has(loop) && task());
        return last;
      },
    };
    loops.add(loop);
    const stop = timers ? repeat(interval, loop.run) : undefined;
    return async () => {
      loops.delete(loop);
      await Promise.all([stop?.(), last]);
    };
  }

  /** Runs each loop whose interval is at most `longest`, oldest first. Twice, since a file counts on its second read. */
  async function tick(longest = 5 * SECOND) {
    for (let round = 0; round < 2; round++) {
      for (const { interval, run } of [...loops]) if (interval <= longest) await run();
    }
  }
  return Object.assign(scheduler, { tick });
}
