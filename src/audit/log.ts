import type { Context } from '../runtime/context.js';
import { SECOND } from '../runtime/time.js';
import { tokenBuckets } from '../runtime/token-bucket.js';
import { openAuditOutput } from './output.js';

/** One line of the audit log. `audit` says what kind of event it is. */
export interface AuditEvent {
  readonly audit: string;
  readonly [field: string]: unknown;
}

export interface Audit {
  write(event: AuditEvent): void;
  /** For an event that anyone can cause. Past `source`'s allowance it is only counted, and `event` is not called. */
  refuse(source: string, reason: string, event: () => AuditEvent): void;
  /** Writes what it can now, and says whether that was every line so far. */
  flush(): boolean;
  close(): Promise<void>;
}

/** Refusals that had no line of their own. `source` is the caller's ID or, if that is not known, its address. */
interface Tally {
  readonly source: string;
  readonly reason: string;
  count: number;
}

const REFUSALS_PER_SOURCE = { rate: 50, burst: 5000 };
const REFUSALS_IN_ALL = { rate: 200, burst: 20_000 };
const MAX_TALLIES = 50;

/**
 * One JSON line for each event. Anyone can cause a refusal, and must not be able to fill the disk that way, so a
 * flood of refusals is counted and summed up once a second. A certificate always has its line.
 */
export function openAudit(
  file: string | undefined,
  { clock, repeat, problems }: Pick<Context, 'clock' | 'repeat' | 'problems'>,
): Audit {
  const output = openAuditOutput(file, problems);
  const [sourceAllows, totalAllows] = [tokenBuckets(REFUSALS_PER_SOURCE, clock), tokenBuckets(REFUSALS_IN_ALL, clock)];
  const tallies = new Map<string, Tally>();
  let batch = '';

  function flush(): boolean {
    if (batch !== '') output.write(batch);
    batch = '';
    return !output.isBehind();
  }

  /** One write for all the events of a tick, and still before their replies leave. */
  function add(line: AuditEvent): void {
    if (batch === '') process.nextTick(flush);
    batch += `${JSON.stringify({ time: new Date(clock()).toISOString(), ...line })}\n`;
  }

  function tally(from: string, reason: string): void {
    const source = tallies.size < MAX_TALLIES || tallies.has(`${reason} ${from}`) ? from : 'others';
    const entry = tallies.get(`${reason} ${source}`) ?? { source, reason, count: 0 };
    entry.count++;
    tallies.set(`${reason} ${source}`, entry);
  }

  async function sumUp(): Promise<void> {
    for (const entry of tallies.values()) add({ audit: 'refusals', ...entry });
    tallies.clear();
  }
  const stop = repeat(SECOND, sumUp);

  return {
    write: add,
    flush,
    refuse: (source, reason, event) => (sourceAllows(source) && totalAllows('') ? add(event()) : tally(source, reason)),
    async close() {
      await stop();
      await sumUp();
      flush();
      await output.finish();
    },
  };
}
