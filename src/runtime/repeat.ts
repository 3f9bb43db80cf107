/** Stops background work, and resolves once none of it is still running. */
export type Stop = () => Promise<void>;

/** {@link repeat}, or a stand-in with which a test runs background work when it chooses. */
export type Scheduler = (interval: number, task: () => Promise<unknown>) => Stop;

/**
 * Runs `task` again and again, `interval` apart, never overlapping and never keeping the process alive. Anything due
 * at a distant time is checked this way: one long timer would miss a clock jump, and overflows past 24.8 days.
 * `task` handles its own failures, as `Problems.watch` does.
 */
export function repeat(interval: number, task: () => Promise<unknown>): Stop {
  let stopped = false;
  let running: Promise<unknown> = Promise.resolve();
  const timer = setTimeout(() => {
    running = task().finally(() => stopped || timer.refresh());
  }, interval).unref();
  return async () => {
    stopped = true;
    clearTimeout(timer);
    await running;
  };
}
