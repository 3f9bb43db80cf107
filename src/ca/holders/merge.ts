import { inSlices, nextTurn, sortInSlices } from '../../runtime/slices.js';
import { MINUTE } from '../../runtime/time.js';
import {
  combinedBy,
  groupKeyOf,
  type HoldersRecord,
  type Holding,
  holdingsOf,
  keyOf,
  type Reporter,
} from './record.js';

// The changes to the summary of holders, as pure functions. No leaf outlives the horizon, so whenever certificates may
// have been missed, the horizon of that moment says for how long the summary is incomplete.

/** A running process reports at least this often. */
export const HEARTBEAT = MINUTE;
const SILENCE = 3 * HEARTBEAT;
const MAX_SILENT_REPORTERS = 20;
/** A Secret holds 1 MiB. */
export const MAX_BYTES = 768 * 1024;

export interface Moment {
  readonly now: number;
  /** The CA record's. */
  readonly horizon: number;
}

/** What one process has issued since its last report. */
export interface Report extends Moment {
  readonly name: string;
  readonly host: string;
  readonly holdings: readonly Holding[];
  /** When the last certificate expires that it had no room to remember. */
  readonly omittedUntil: number;
  /** The horizon before it issued anything. */
  readonly startingHorizon: number;
  /** `now` of its last report that was stored. */
  readonly previousAt?: number;
  /** It will issue no more. */
  readonly final: boolean;
}

export const isSilent = ({ missingUntil }: Reporter): boolean => missingUntil !== undefined;

/** Marks the reporters that have fallen silent, and drops those whose certificates have all expired. */
export function withSilences(record: HoldersRecord, { now, horizon }: Moment): HoldersRecord {
  const marked = Object.entries(record.reporters).map(([name, reporter]): [string, Reporter] => [
    name,
    now - reporter.reportedAt >= SILENCE ? { missingUntil: horizon, ...reporter } : reporter,
  ]);
  const running = marked.filter(([, reporter]) => !isSilent(reporter));
  const silent = marked
    .filter(([, { missingUntil = 0 }]) => missingUntil > now)
    .sort(([, a], [, b]) => b.reportedAt - a.reportedAt);
  const unnamed = silent.splice(MAX_SILENT_REPORTERS).map(([, { missingUntil = 0 }]) => missingUntil);
  const unreportedUntil = Math.max(record.unreportedUntil, ...unnamed);
  return { ...record, reporters: Object.fromEntries([...running, ...silent]), unreportedUntil };
}

/** A horizon that rose while nobody reported was raised by an earlier release, an import or a restore. */
export function unreportedUntil(record: HoldersRecord, horizon: number): number {
  const unwatched = Object.values(record.reporters).every(isSilent) && horizon > record.horizon;
  return Math.max(record.unreportedUntil, unwatched ? horizon : 0);
}

export async function withReport(stored: HoldersRecord, report: Report): Promise<HoldersRecord> {
  const { name, host, now, horizon, previousAt } = report;
  const record = withSilences(stored, report);
  const { [name]: _, ...others } = record.reporters;
  const rolledBack = previousAt !== undefined && (stored.reporters[name]?.reportedAt ?? 0) < previousAt;
  // To decode a full record is one slice's work, and to list its holdings is another's.
  await nextTurn();
  const unexpired = [...holdingsOf(record), ...report.holdings].filter(({ notAfter }) => notAfter > now);
  await nextTurn();
  return filled(await combinedBy(keyOf, unexpired), {
    reporters: report.final ? others : { ...others, [name]: { host, reportedAt: now } },
    horizon: Math.max(record.horizon, horizon),
    unreportedUntil: Math.max(unreportedUntil(record, report.startingHorizon), rolledBack ? horizon : 0),
    omittedUntil: Math.max(record.omittedUntil, report.omittedUntil),
  });
}

const sizeOf = (value: unknown): number => Buffer.byteLength(JSON.stringify(value));

/** With as many holdings as fit. Those that expire first are left out, so that the gap closes soonest. */
async function filled(holdings: readonly Holding[], rest: Omit<HoldersRecord, 'groups'>): Promise<HoldersRecord> {
  const groups = new Map<string, HoldersRecord['groups'][number]>();
  let { omittedUntil } = rest;
  let room = MAX_BYTES - sizeOf({ ...rest, groups: [], omittedUntil: Number.MAX_SAFE_INTEGER });
  const lastToExpireFirst = await sortInSlices(holdings, (a, b) => b.notAfter - a.notAfter);
  for await (const { id, epoch, root, issuedAt, notAfter } of inSlices(lastToExpireFirst)) {
    const key = groupKeyOf({ epoch, root });
    const group = groups.get(key) ?? { epoch, root, ids: {} };
    room -= sizeOf({ [id]: [issuedAt, notAfter] }) + (groups.has(key) ? 0 : sizeOf(group));
    if (room < 0) {
      omittedUntil = Math.max(omittedUntil, notAfter);
      break;
    }
    group.ids[id] = [issuedAt, notAfter];
    groups.set(key, group);
  }
  return { ...rest, groups: [...groups.values()], omittedUntil };
}
