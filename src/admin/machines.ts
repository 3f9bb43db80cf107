import { type Enrolment, enrolments } from '../enrolment/enrolments.js';
import { renewalRecords, renewalsOf } from '../enrolment/renewals.js';
import { listRevocations } from '../revocation/revocations.js';
import { UsageError } from '../runtime/errors.js';
import { formatDuration, formatTime } from '../runtime/time.js';
import type { Versioned } from '../store/records.js';
import { audited } from './audited.js';
import type { Using } from './context.js';
import { requireInScope } from './scope.js';

type Machine = Versioned<Enrolment>;

async function machinesIn({ store, scope }: Using<'store' | 'scope'>): Promise<Machine[]> {
  return (await enrolments(store).list()).filter(({ value }) => scope?.(value.id) ?? true);
}

/** In the order in which they enrolled. */
export async function listMachines({ store, scope }: Using<'store' | 'scope'>) {
  const revoked = new Set((await listRevocations(store)).map(({ target, lineage }) => lineage ?? target));
  const stored = (await machinesIn({ store, scope })).sort((a, b) => a.value.enrolledAt - b.value.enrolledAt);
  const histories = new Map((await renewalRecords(store).list()).map(({ name, value }) => [name, value]));
  return stored.map(({ name, value }) => {
    const { id, principal, attributes, enrolledAt, seenAt } = value;
    const { superseded } = renewalsOf(value, histories.get(name));
    return {
      name,
      id,
      state: revoked.has(name) || revoked.has(id) ? 'revoked' : 'enrolled',
      principal,
      attributes,
      enrolledAt: formatTime(enrolledAt),
      seenAt: formatTime(seenAt),
      superseded: superseded && { ...superseded, at: formatTime(superseded.at) },
    };
  });
}

/** So many are named in an audit line, which must fit in the outbox. */
const MAX_AUDITED = 1000;

/** Forgets one machine, by its name or cloud instance ID, or all that have been idle for so long. */
export async function forgetMachines(
  context: Using<'store' | 'clock' | 'audit' | 'scope'>,
  which: { name?: string; idle?: number },
) {
  // Looked up first, so that text which was pasted by mistake stays out of the audit log.
  const name = which.idle ? undefined : named(await machinesIn(context), which.name ?? '', context).name;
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
  const [records, renewals] = [enrolments(store), renewalRecords(store)];
  const all = await machinesIn(context);
  const chosen = idle ? all.filter(({ value }) => value.seenAt < clock() - idle) : [named(all, name ?? '', context)];
  const forgotten: { name: string; id: string }[] = [];
  for (const machine of chosen) {
    const history = await renewals.get(machine.name);
    if (await records.delete(machine)) {
      forgotten.push({ name: machine.name, id: machine.value.id });
      if (history) await renewals.delete(history);
    } else if (!idle) throw new Error(`${machine.name} renewed just now; run the command again`);
  }
  return forgotten;
}

function named(machines: readonly Machine[], text: string, { scope }: Using<'scope'>): Machine {
  const wanted = text.trim().toLowerCase();
  const [machine, another] = machines.filter(({ name, value }) => [name, value.attributes.instanceId].includes(wanted));
  requireInScope(scope, machine?.value.id, `machine ${wanted}`);
  if (!machine) throw new Error(`no machine ${wanted} is enrolled; see \`castellan machines list\``);
  if (another) throw new UsageError(`several machines are ${wanted}; give a name from \`castellan machines list\``);
  return machine;
}
