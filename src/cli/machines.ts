import type { Command } from 'commander';
import { type Enrolment, enrolments } from '../enrolment/enrolments.js';
import { listRevocations } from '../revocation/revocations.js';
import { UsageError } from '../runtime/errors.js';
import { readDuration } from '../runtime/settings.js';
import { formatTime } from '../runtime/time.js';
import type { Versioned } from '../store/records.js';
import { argument, type JsonOption, jsonOption, withCore } from './options.js';
import { report, table } from './output.js';

type Machine = Versioned<Enrolment>;

export function addMachines(program: Command): void {
  const machines = program.command('machines').description('manage enrolled machines');

  machines
    .command('list')
    .description('list the machines that may renew by certificate')
    .addOption(jsonOption())
    .action((options: JsonOption, command: Command) =>
      withCore(command, async ({ store }) => {
        const revoked = new Set((await listRevocations(store)).map(({ target, lineage }) => lineage ?? target));
        const stored = (await enrolments(store).list()).sort((a, b) => a.value.enrolledAt - b.value.enrolledAt);
        const rows = stored.map(({ name, value: { id, principal, attributes, enrolledAt, seenAt } }) => ({
          name,
          id,
          state: revoked.has(name) || revoked.has(id) ? 'revoked' : 'enrolled',
          principal,
          attributes,
          enrolledAt: formatTime(enrolledAt),
          seenAt: formatTime(seenAt),
        }));
        report(options, rows, () =>
          table([
            ['NAME', 'ID', 'STATE', 'LAST SEEN', 'CREDENTIAL'],
            ...rows.map(({ name, id, state, seenAt, principal }) => [name, id, state, seenAt, principal]),
          ]),
        );
      }),
    );

  machines
    .command('forget')
    .description('end an enrolment, and let the instance enrol anew with any key; a revocation stays in force')
    .argument('[machine]', 'its name from `machines list`, or its cloud instance ID')
    .option('--idle <duration>', 'instead, every machine that has not been seen for this long', argument(readDuration))
    .addOption(jsonOption())
    .action((text: string | undefined, options: JsonOption & { idle?: number }, command: Command) => {
      const { idle } = options;
      if ((text === undefined) === (idle === undefined)) throw new UsageError('name one machine, or give --idle');
      return withCore(command, async ({ store, clock }) => {
        const records = enrolments(store);
        const all = await records.list();
        const chosen = idle ? all.filter(({ value }) => value.seenAt < clock() - idle) : [named(all, text ?? '')];
        const forgotten: { name: string; id: string }[] = [];
        for (const machine of chosen) {
          if (await records.delete(machine)) forgotten.push({ name: machine.name, id: machine.value.id });
          else if (!idle) throw new Error(`${machine.name} renewed just now; run the command again`);
        }
        report(options, forgotten, () =>
          forgotten.length === 0
            ? ['No machine has been idle that long.']
            : forgotten.map(({ name, id }) => `Forgot ${name} (${id}).`),
        );
      });
    });
}

function named(machines: readonly Machine[], text: string): Machine {
  const wanted = text.trim().toLowerCase();
  const [machine, another] = machines.filter(({ name, value }) => [name, value.attributes.instanceId].includes(wanted));
  if (!machine) throw new Error(`no machine ${wanted} is enrolled; see \`castellan machines list\``);
  if (another) throw new UsageError(`several machines are ${wanted}; give a name from \`castellan machines list\``);
  return machine;
}
