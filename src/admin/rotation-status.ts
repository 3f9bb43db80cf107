import { type AuthorityRecord, anchorsOf } from '../ca/record.js';
import type { Step } from '../ca/rotation/planner.js';
import { adviceFor, holdersOfPhase } from '../ca/rotation/report.js';
import { formatTime } from '../runtime/time.js';
import type { Holder } from '../store/ledger.js';
import { type CertificateSummary, summarise } from './certificate-summary.js';
import type { Using } from './context.js';
import { type HolderOverview, holderOverview } from './holders.js';

export interface HolderSummary {
  readonly id: string;
  readonly count?: number;
  readonly notAfter: string;
}

/** Where there is no ledger, it has the rest of a {@link HolderOverview} too. */
export interface RotationStatus extends Partial<Omit<HolderOverview, 'holders'>> {
  readonly phase: AuthorityRecord['phase'];
  readonly aborted: boolean;
  readonly next: { readonly step: Step; readonly due: boolean; readonly dueAt: string | null; readonly why: string };
  /** The roots that leaves are signed under. */
  readonly signing: readonly CertificateSummary[];
  /** The coming roots while publishing, and the outgoing ones while retiring. */
  readonly other: readonly CertificateSummary[];
  /** Those that the phase waits for. */
  readonly holders: readonly HolderSummary[];
  /** Where in a mesh of several clusters the coming root has not arrived. The switch waits for each. */
  readonly missingRoots?: readonly string[];
  readonly advice: readonly string[];
  readonly alarm?: string;
}

export function summariseHolder({ id, count, notAfter }: Holder): HolderSummary {
  return { id, count, notAfter: formatTime(notAfter) };
}

export async function rotationStatus(
  { rotation, store, ledger, clock }: Using<'rotation' | 'store' | 'ledger' | 'clock'>,
  record: AuthorityRecord,
  missingRoots: readonly string[] = [],
): Promise<RotationStatus> {
  const { phase, phaseEpoch, current, other, abortedAt } = record;
  const { step, dueAt, why, alarm } = await rotation.plan(record);
  const held = missingRoots.length > 0;
  return {
    phase,
    aborted: phase === 'retiring' && abortedAt !== undefined,
    next: { step, due: dueAt <= clock() && !held, dueAt: Number.isFinite(dueAt) ? formatTime(dueAt) : null, why },
    signing: anchorsOf(current).map(summarise),
    other: other ? anchorsOf(other).map(summarise) : [],
    ...(ledger
      ? { holders: (await holdersOfPhase(ledger, record, clock())).map(summariseHolder) }
      : await holderOverview({ store, clock }, record, phase === 'stable' ? 0 : phaseEpoch)),
    ...(held && { missingRoots }),
    advice: adviceFor(record),
    alarm,
  };
}
