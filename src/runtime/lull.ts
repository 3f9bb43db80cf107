/** A turn of the event loop that takes less than this, in milliseconds, found nothing to do. */
const IDLE_TURN = 0.1;
const LONGEST_WAIT = 10;

let next: Promise<void> | undefined;

/**
 * Resolves when the event loop has nothing left to read, or after 10 ms if it stays busy. All who wait then go on
 * together, step by step, so each step's code is still in the processor's caches for the next request. One turn would
 * gather too few, since Node accepts only one connection in each. There is no timer, so a lone request loses no time.
 */
export function lull(): Promise<void> {
  next ??= new Promise((resolve) => {
    const began = performance.now();
    function look(before: number): void {
      const now = performance.now();
      if (now - before > IDLE_TURN && now - began < LONGEST_WAIT) return void setImmediate(look, now);
      next = undefined;
      resolve();
    }
    setImmediate(look, began);
  });
  return next;
}
