import type { Core } from '../app/core.js';
import { type AuthorityRecord, anchorsOf } from '../ca/record.js';
import type { Step } from '../ca/rotation/planner.js';
import { adviceFor, holdersOfPhase } from '../ca/rotation/report.js';
import { formatTime } from '../runtime/time.js';
import type { Holder } from '../store/ledger.js';
import { type CertificateSummary, describeCertificate, summarise, table, when } from './output.js';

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

export function describeHolder({ id, count, notAfter }: HolderSummary): string {
  return `${id}: ${count} ${count === 1 ? 'certificate' : 'certificates'}, until ${notAfter}`;
}

export async function rotationStatus(
  { rotation, ledger, clock }: Core,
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

export function describeRotation(status: RotationStatus, now: number): string[] {
  const { phase, aborted, next, signing, other, holders, advice, alarm } = status;
  const waitsFor =
    holders?.map(describeHolder) ?? (phase === 'stable' ? [] : ['not known: this store keeps no ledger']);
  return table([
    ['Phase', aborted ? `${phase}, after an abort` : phase],
    ...signing.map((root) => ['Signing root', describeCertificate(root, now)]),
    ...other.map((root) => [phase === 'publishing' ? 'Coming root' : 'Outgoing root', describeCertificate(root, now)]),
    ['Next step', next.dueAt ? `${next.step}, at ${when(next.dueAt, now)}` : 'none is scheduled'],
    ['Why', next.why],
    ...waitsFor.map((holder) => ['Waits for', holder]),
    ...advice.map((text) => ['Note', text]),
    ...(alarm ? [['Alarm', alarm]] : []),
  ]);
}
