import type { HolderSummary, RotationStatus } from '../admin/rotation-status.js';
import { describeCertificate, table, when } from './output.js';

export function describeHolder({ id, count, notAfter }: HolderSummary): string {
  return `${id}: ${count} ${count === 1 ? 'certificate' : 'certificates'}, until ${notAfter}`;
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
