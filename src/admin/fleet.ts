import { AUTHORITY_NAME, authorityRecords } from '../ca/record.js';
import { type Enrolment, enrolments } from '../enrolment/enrolments.js';
import { type LatestCertificate, latestCertificates } from '../enrolment/latest-certificates.js';
import { type Renewals, renewalRecords, renewalsOf } from '../enrolment/renewals.js';
import { listRevocations, subjectOf } from '../revocation/revocations.js';
import type { Using } from './context.js';
import { CONDITIONS, type Condition, conditionJudge } from './machine-conditions.js';

export type FleetContext = Using<'store' | 'clock' | 'maxTtl'>;

/** All that the store says of one enrolled machine. */
export interface FleetMember {
  readonly name: string;
  readonly enrolment: Enrolment;
  readonly latest?: LatestCertificate;
  readonly superseded: Renewals['superseded'];
  readonly revoked: boolean;
  /** None if it is revoked, since nobody expects it to renew. */
  readonly conditions: readonly Condition[];
}

/** Calls `visit` with every enrolled machine, in no particular order. Given `names`, it may leave the others out. */
export async function surveyFleet(
  context: FleetContext,
  visit: (machine: FleetMember) => void,
  names?: readonly string[],
): Promise<void> {
  const { store, clock, maxTtl } = context;
  const judge = conditionJudge((await authorityRecords(store).get(AUTHORITY_NAME))?.value, { now: clock(), maxTtl });
  const revocations = new Set((await listRevocations(store)).map(subjectOf));
  const [certificates, histories] = [new Map<string, LatestCertificate>(), new Map<string, Renewals>()];
  await latestCertificates(store).skim((name, value) => certificates.set(name, value), { names });
  await renewalRecords(store).skim((name, value) => histories.set(name, value), { names, containing: '"superseded":' });

  await enrolments(store).skim(
    (name, enrolment) => {
      const [latest, history] = [certificates.get(name), histories.get(name)];
      const superseded = history && renewalsOf(enrolment, history).superseded;
      const revoked = revocations.has(name) || revocations.has(enrolment.id);
      const conditions = revoked ? [] : judge({ seenAt: enrolment.seenAt, latest, cloned: superseded !== undefined });
      visit({ name, enrolment, latest, superseded, revoked, conditions });
    },
    { names },
  );
}

export const MACHINE_FILTERS = ['enrolled', 'revoked', ...CONDITIONS] as const;
/** A machine's state, or one of its conditions. */
export type MachineFilter = (typeof MACHINE_FILTERS)[number];

export const stateOf = ({ revoked }: FleetMember) => (revoked ? 'revoked' : 'enrolled');

/** How many machines each filter would give. */
export async function countMachines(context: FleetContext): Promise<Map<MachineFilter, number>> {
  const counts = new Map(MACHINE_FILTERS.map((filter) => [filter, 0]));
  await surveyFleet(context, (machine) => {
    for (const filter of [stateOf(machine), ...machine.conditions] as const)
      counts.set(filter, (counts.get(filter) ?? 0) + 1);
  });
  return counts;
}
