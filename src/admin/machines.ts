import { type Enrolment, enrolments } from '../enrolment/enrolments.js';
import { latestCertificates } from '../enrolment/latest-certificates.js';
import { renewalRecords } from '../enrolment/renewals.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import { parseIdPattern } from '../protocol/id-pattern.js';
import { UsageError } from '../runtime/errors.js';
import { inSlices, mapInSlices, sortInSlices } from '../runtime/slices.js';
import { formatDuration, formatTime } from '../runtime/time.js';
import type { Versioned } from '../store/records.js';
import { recordsWhere } from '../store/sweep.js';
import { audited } from './audited.js';
import type { Using } from './context.js';
import { type FleetContext, type FleetMember, type MachineFilter, stateOf, surveyFleet } from './fleet.js';
import { requireInScope } from './scope.js';

type Machine = Versioned<Enrolment>;

const isInScope = ({ scope }: Using<'scope'>, { id }: Enrolment): boolean => scope?.(id) ?? true;

function machinesIn(context: Using<'store' | 'scope'>, isWanted: (machine: Enrolment) => boolean): Promise<Machine[]> {
  return recordsWhere(enrolments(context.store), (machine) => isInScope(context, machine) && isWanted(machine));
}

export interface MachineQuery {
  /** An ID, or an ID pattern. */
  readonly id?: string;
  /** Those with any one of these states or conditions. */
  readonly only?: readonly MachineFilter[];
  /** The `cursor` of the last machine of the page before. */
  readonly after?: string;
  readonly limit?: number;
}

/** A place in the order of enrolment. It stays good if its machine is forgotten. */
export const CURSOR = /^\d{1,16}(\.\d{1,16})?-[0-9a-f]{1,32}$/;

interface Place {
  readonly name: string;
  readonly enrolment: Pick<Enrolment, 'enrolledAt'>;
}

const byEnrolment = (a: Place, b: Place): number =>
  a.enrolment.enrolledAt - b.enrolment.enrolledAt || Number(a.name > b.name) - Number(a.name < b.name);

/** More machines than this take too long to sort in one turn of the event loop. */
const MAX_SORTED = 5000;

/** Keeps the first `limit` after the cursor, of those that are offered in any order and are wanted. */
function pageOf<T extends Place>({ after, limit = Infinity }: MachineQuery, isWanted: (machine: T) => boolean) {
  const [time, name] = after?.split('-') ?? [];
  const start = name === undefined ? undefined : { name, enrolment: { enrolledAt: Number(time) } };
  let kept: T[] = [];
  let end: Place | undefined;

  function offer(machine: T): void {
    if ((start && byEnrolment(machine, start) <= 0) || (end && byEnrolment(machine, end) > 0)) return;
    if (!isWanted(machine) || kept.push(machine) < 2 * limit || kept.length > MAX_SORTED) return;
    kept = kept.sort(byEnrolment).slice(0, limit);
    end = kept.at(-1);
  }
  return { offer, take: async () => (await sortInSlices(kept, byEnrolment)).slice(0, limit) };
}

/** In the order in which they enrolled. */
export async function listMachines(context: FleetContext & Using<'scope'>, query: MachineQuery = {}) {
  const { only, limit } = query;
  const pattern = query.id === undefined ? undefined : parseIdPattern(query.id);
  const hasWantedId = ({ enrolment: { id } }: Pick<FleetMember, 'name' | 'enrolment'>): boolean =>
    (!pattern || pattern.match(id as SpiffeId) !== undefined) && (context.scope?.(id) ?? true);
  const hasWantedState = (machine: FleetMember): boolean =>
    !only || only.includes(stateOf(machine)) || machine.conditions.some((each) => only.includes(each));

  /** Where the enrolments alone settle the page, the other machines' certificates need not be read. */
  async function namesOnPage(): Promise<string[]> {
    const { offer, take } = pageOf(query, hasWantedId);
    await enrolments(context.store).skim((name, enrolment) => offer({ name, enrolment }));
    return (await take()).map(({ name }) => name);
  }

  const page = pageOf(query, (machine: FleetMember) => hasWantedState(machine) && hasWantedId(machine));
  await surveyFleet(context, page.offer, limit && !only && context.store.scan ? await namesOnPage() : undefined);
  return mapInSlices(await page.take(), summarise);
}

export type MachineSummary = ReturnType<typeof summarise>;

function summarise(machine: FleetMember) {
  const { name, enrolment, latest, superseded, conditions } = machine;
  const { id, principal, attributes, enrolledAt, seenAt } = enrolment;
  return {
    name,
    id,
    state: stateOf(machine),
    conditions,
    principal,
    attributes,
    enrolledAt: formatTime(enrolledAt),
    seenAt: formatTime(seenAt),
    notAfter: latest && formatTime(latest.notAfter),
    superseded: superseded && { ...superseded, at: formatTime(superseded.at) },
    cursor: `${enrolledAt}-${name}`,
  };
}

/** So many are named in an audit line, which must fit in the outbox. */
const MAX_AUDITED = 1000;

/** Forgets one machine, by its name or cloud instance ID, or all that have been idle for so long. */
export async function forgetMachines(
  context: Using<'store' | 'clock' | 'audit' | 'scope'>,
  which: { name?: string; idle?: number },
) {
  // Looked up first, so that text which was pasted by mistake stays out of the audit log.
  const name = which.idle ? undefined : (await named(context, which.name ?? '')).name;
  return audited(
    context,
    { command: 'machines forget', name, idle: which.idle && formatDuration(which.idle) },
    () => forget(context, which),
    (machines) => machines.length > 0 && { count: machines.length, machines: machines.slice(0, MAX_AUDITED) },
  );
}

async function forget(context: Using<'store' | 'clock' | 'scope'>, which: { name?: string; idle?: number }) {
  const { store, clock } = context;
  const { name, idle } = which;
  const [records, renewals, certificates] = [enrolments(store), renewalRecords(store), latestCertificates(store)];
  const chosen = idle
    ? await machinesIn(context, ({ seenAt }) => seenAt < clock() - idle)
    : [await named(context, name ?? '')];
  const forgotten: { name: string; id: string }[] = [];
  for await (const machine of inSlices(chosen)) {
    const [history, latest] = [await renewals.get(machine.name), await certificates.get(machine.name)];
    if (await records.delete(machine)) {
      forgotten.push({ name: machine.name, id: machine.value.id });
      if (history) await renewals.delete(history);
      if (latest) await certificates.delete(latest);
    } else if (!idle) throw new Error(`${machine.name} renewed just now; run the command again`);
  }
  return forgotten;
}

/** Whoever makes a join token chooses its attributes, and could give it the instance ID of another's machine. */
const instanceIdOf = ({ principal, attributes }: Enrolment): string | undefined =>
  principal.startsWith('join-token:') ? undefined : attributes.instanceId;

async function named(context: Using<'store' | 'scope'>, text: string): Promise<Machine> {
  const wanted = text.trim().toLowerCase();
  const exact = await enrolments(context.store).get(wanted);
  const [machine, another] =
    exact && isInScope(context, exact.value)
      ? [exact]
      : await machinesIn(context, (each) => instanceIdOf(each) === wanted);
  requireInScope(context.scope, machine?.value.id, `machine ${wanted}`);
  if (!machine) throw new Error(`no machine ${wanted} is enrolled; see \`castellan machines list\``);
  if (another) throw new UsageError(`several machines are ${wanted}; give a name from \`castellan machines list\``);
  return machine;
}
