import { type AuthorityRecord, anchorsOf } from '../ca/record.js';
import type { Step } from '../ca/rotation/planner.js';
import { adviceFor, holdersOfPhase } from '../ca/rotation/report.js';
import { formatTime } from '../runtime/time.js';
import type { Holder } from '../store/ledger.js';
import { type CertificateSummary, summarise } from './certificate-summary.js';
import type { Using } from './context.js';

export interface HolderSummary {
  readonly id: string;
  readonly count: number;
  readonly notAfter: string;
}

export interface RotationStatus {
  readonly phase: AuthorityRecord['phase'];
  readonly aborted: boolean;
  readonly next: { readonly step: Step; readonly due: boolean; readonly dueAt: string | null; readonly why: string };
  /** The roots that leaves are signed under. */
  readonly signing: readonly CertificateSummary[];
  /** The coming roots while publishing, and the outgoing ones while retiring. */
  readonly other: readonly CertificateSummary[];
  /** Absent where there is no ledger. */
  readonly holders?: readonly HolderSummary[];
  readonly advice: readonly string[];
  readonly alarm?: string;
}

export function summariseHolder({ id, count, notAfter }: Holder): HolderSummary {
  return { id, count, notAfter: formatTime(notAfter) };
}

export async function rotationStatus(
  { rotation, ledger, clock }: Using<'rotation' | 'ledger' | 'clock'>,
  record: AuthorityRecord,
): Promise<RotationStatus> {
  const { phase, current, other, abortedAt } = record;
  const { step, dueAt, why, alarm } = await rotation.plan(record);
  return {
    phase,
    aborted: phase === 'retiring' && abortedAt !== undefined,
    next: { step, due: dueAt <= clock(), dueAt: Number.isFinite(dueAt) ? formatTime(dueAt) : null, why },
    signing: anchorsOf(current).map(summarise),
    other: other ? anchorsOf(other).map(summarise) : [],
    holders: ledger && (await holdersOfPhase(ledger, record, clock())).map(summariseHolder),
    advice: adviceFor(record),
    alarm,
  };
}
