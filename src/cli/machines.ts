import type { Command } from 'commander';
import { UsageError } from '../runtime/errors.js';
import { readDuration } from '../runtime/settings.js';
import { adminCommand, withAdmin } from './admin.js';
import { argument, type JsonOption, jsonOption } from './options.js';
import { report, table } from './output.js';

export function addMachines(program: Command): void {
  const machines = adminCommand(program, 'machines').description('manage enrolled machines');

  machines
    .command('list')
    .description('list the machines that may renew by certificate')
    .addOption(jsonOption())
    .action((options: JsonOption, command: Command) =>
      withAdmin(command, async (admin) => {
        const rows = await admin('machines list', {});
        report(options, rows, () => [
          ...table([
            ['NAME', 'ID', 'STATE', 'LAST SEEN', 'CREDENTIAL'],
            ...rows.map(({ name, id, state, seenAt, principal }) => [name, id, state, seenAt, principal]),
          ]),
          ...rows.flatMap(({ name, superseded }) =>
            superseded
              ? `${name} may have been cloned: its superseded certificate ${superseded.serial} was presented from ${superseded.address} at ${superseded.at}.`
              : [],
          ),
        ]);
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
      return withAdmin(command, async (admin) => {
        const forgotten = await admin('machines forget', idle ? { idle } : { name: text?.trim() ?? '' });
        report(options, forgotten, () =>
          forgotten.length === 0
            ? ['No machine has been idle that long.']
            : forgotten.map(({ name, id }) => `Forgot ${name} (${id}).`),
        );
      });
    });
}
