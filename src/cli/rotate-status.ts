import type { HolderSummary, RotationStatus } from '../admin/rotation-status.js';
import { describeCertificate, table, when } from './output.js';

export function describeHolder({ id, count, notAfter }: HolderSummary): string {
  if (count === undefined) return `${id}: until ${notAfter}`;
  return `${id}: ${count} ${count === 1 ? 'certificate' : 'certificates'}, until ${notAfter}`;
}

export function describeRotation(status: RotationStatus, now: number): string[] {
  const {
    phase,
    aborted,
    next,
    signing,
    other,
    holders,
    identitiesByRoot = [],
    notCovered = [],
    advice,
    alarm,
  } = status;
  return table([
    ['Phase', aborted ? `${phase}, after an abort` : phase],
    ...signing.map((root) => ['Signing root', describeCertificate(root, now)]),
    ...other.map((root) => [phase === 'publishing' ? 'Coming root' : 'Outgoing root', describeCertificate(root, now)]),
    ['Next step', next.dueAt ? `${next.step}, at ${when(next.dueAt, now)}` : 'none is scheduled'],
    ['Why', next.why],
    ...holders.map((holder) => ['Waits for', describeHolder(holder)]),
    ...(status.missingRoots ?? []).map((place) => ['Waits for', place]),
    ...identitiesByRoot.map(({ identities, role, subject }) => [
      'Identities',
      `${identities} under the ${role} root, ${subject}`,
    ]),
    ...notCovered.map((text) => ['Coverage', text]),
    ...advice.map((text) => ['Note', text]),
    ...(alarm ? [['Alarm', alarm]] : []),
  ]);
}
