import type { Context } from './context.js';
import { explain } from './errors.js';
import type { Stop } from './repeat.js';
import { type Clock, SECOND } from './time.js';

/** One thing that the CA depends on. A command runs it once, and a server again and again. */
export interface HealthCheck {
  /** Its name in `status` and `check`, and its topic among a server's problems. */
  readonly name: string;
  /** How often a server runs it while it passes. */
  readonly interval: number;
  /** A failure needs a person in good time, and stops nothing yet. */
  readonly warnsOnly?: boolean;
  /** Says what it found, or throws. */
  run(): Promise<string>;
}

export interface Finding {
  readonly name: string;
  readonly result: 'ok' | 'warning' | 'failed';
  readonly detail: string;
}

export function runCheck({ name, warnsOnly, run }: Omit<HealthCheck, 'interval'>): Promise<Finding> {
  return run().then(
    (detail) => ({ name, result: 'ok', detail }),
    (error: unknown) => ({ name, result: warnsOnly ? 'warning' : 'failed', detail: explain(error) }),
  );
}

const RETRY = 5 * SECOND;

/** Runs `check` at its interval, and sooner while it fails. For that long it is a problem. */
export function keepChecking(
  { name, interval, run }: HealthCheck,
  { repeat, problems, steadyClock }: Pick<Context, 'repeat' | 'problems'> & { readonly steadyClock: Clock },
): Stop {
  let ranAt = steadyClock();
  return repeat(Math.min(interval, RETRY), async () => {
    if (interval > RETRY && !problems.current().has(name) && steadyClock() < ranAt + interval) return;
    ranAt = steadyClock();
    await problems.watch(name, run);
  });
}
