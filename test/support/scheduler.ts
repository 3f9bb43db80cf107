import { repeat, type Stop } from '../../src/runtime/repeat.js';
import { SECOND } from '../../src/runtime/time.js';

let timersOfTest: Stop[] | undefined;

/** Gives a way to stop the timers of the schedulers that are made from now on. They can still be ticked. */
export function collectTimers() {
  const stops: Stop[] = [];
  timersOfTest = stops;
  return () => {
    timersOfTest = undefined;
    // Not awaited, since a test may leave work hanging on purpose.
    for (const stop of stops) void stop();
  };
}

/**
 * A scheduler whose work a test can run at once, in place of waiting for it. With `timers: false` nothing runs
 * between ticks.
 */
export function testScheduler({ timers = true } = {}) {
  const loops = new Set<{ interval: number; run(): Promise<unknown> }>();
  const collected = timersOfTest;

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
    if (stop) collected?.push(stop);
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
