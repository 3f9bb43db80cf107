import type { Log } from './log.js';
import type { Problems } from './problems.js';
import type { Scheduler } from './repeat.js';
import type { Clock } from './time.js';

/** What nearly every part is given. */
export interface Context {
  readonly trustDomain: string;
  readonly clock: Clock;
  readonly repeat: Scheduler;
  readonly log: Log;
  readonly problems: Problems;
}
