import type { AuthorityEvent, AuthorityRecord } from '../ca/record.js';
import { type LatestCertificate, shortCaId } from '../enrolment/latest-certificates.js';

export const CONDITIONS = ['overdue', 'expired', 'cloned', 'old-root'] as const;
export type Condition = (typeof CONDITIONS)[number];

/** An agent renews at about half of a certificate's lifetime. */
const OVERDUE_AFTER = 2 / 3;

export interface MachineFacts {
  readonly seenAt: number;
  /** Absent until a machine that an earlier release enrolled has renewed. */
  readonly latest?: LatestCertificate;
  readonly cloned: boolean;
}

/** Gives a function that says what is wrong with a machine at `now`. */
export function conditionJudge(
  record: AuthorityRecord | undefined,
  { now, maxTtl }: { readonly now: number; readonly maxTtl: number },
): (machine: MachineFacts) => Condition[] {
  const { phase, phaseEpoch = 0, current, history = [] } = record ?? {};
  const anchors = current?.anchors.map(shortCaId) ?? [];
  const publishing = phase === 'publishing';
  const changes: AuthorityEvent[] = publishing ? ['started'] : ['switched', 'emergency'];
  const changedAt = history.findLast(({ event }) => changes.includes(event))?.at ?? 0;

  function isOnOldRoot({ seenAt, latest }: MachineFacts): boolean {
    if (!latest?.root) return seenAt < changedAt;
    return !anchors.includes(latest.root) || (publishing && latest.epoch < phaseEpoch);
  }

  return (machine) => {
    const { issuedAt, notAfter } = machine.latest ?? { issuedAt: machine.seenAt, notAfter: machine.seenAt + maxTtl };
    const conditions: Condition[] = [];
    if (now >= notAfter) conditions.push('expired');
    else if (now >= issuedAt + (notAfter - issuedAt) * OVERDUE_AFTER) conditions.push('overdue');
    if (machine.cloned) conditions.push('cloned');
    if (isOnOldRoot(machine)) conditions.push('old-root');
    return conditions;
  };
}
