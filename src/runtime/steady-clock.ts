import type { Clock } from './time.js';

/** `clock`, but never further on than the time that has really passed since now. For what cannot be undone. */
export function withoutLeaps(clock: Clock): Clock {
  const offset = clock() - performance.now();
  return () => Math.min(clock(), Math.ceil(offset + performance.now()));
}
