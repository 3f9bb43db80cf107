import type { Log } from './log.js';
import type { Problems } from './problems.js';
import type { Clock } from './time.js';

/** What nearly every part is given. */
export interface Context {
  readonly trustDomain: string;
  readonly clock: Clock;
  readonly log: Log;
  readonly problems: Problems;
}
