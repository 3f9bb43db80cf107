/** Stops background work, and resolves once none of it is still running. */
export type Stop = () => Promise<void>;

/**
 * Runs `task` again and again, `interval` apart, never overlapping and never keeping the process alive. Anything due
 * at a distant time is checked this way: one long timer would miss a clock jump, and overflows past 24.8 days.
 */
export function repeat(interval: number, task: () => Promise<void>, onError: (error: unknown) => void): Stop {
  let stopped = false;
  let running = Promise.resolve();
  const timer = setTimeout(() => {
    running = task()
      .catch(onError)
      .finally(() => stopped || timer.refresh());
  }, interval).unref();
  return () => {
    stopped = true;
    clearTimeout(timer);
    return running;
  };
}
