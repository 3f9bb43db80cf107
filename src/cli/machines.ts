import type { Command } from 'commander';
import { MACHINE_FILTERS, type MachineFilter } from '../admin/fleet.js';
import { CURSOR, type MachineQuery, type MachineSummary } from '../admin/machines.js';
import { parseIdPattern } from '../protocol/id-pattern.js';
import { UsageError } from '../runtime/errors.js';
import { readDuration } from '../runtime/settings.js';
import { adminCommand, withAdmin } from './admin.js';
import { argument, type JsonOption, jsonOption, wholeNumber } from './options.js';
import { report, table } from './output.js';

const PAGE = 1000;

const readPattern = argument((text) => parseIdPattern(text).text);

const readCursor = argument((text) => {
  if (CURSOR.test(text)) return text;
  throw new Error('give the cursor that the page before ended with');
});

const readFilters = (text: string, earlier: readonly MachineFilter[] = []): MachineFilter[] =>
  argument((list) => {
    const words = [...earlier, ...list.toLowerCase().split(/\s*,\s*/)];
    const filters = MACHINE_FILTERS.filter((filter) => words.includes(filter));
    if (filters.length === new Set(words).size) return filters;
    throw new Error(`choose from ${MACHINE_FILTERS.join(', ')}`);
  })(text);

export function addMachines(program: Command): void {
  const machines = adminCommand(program, 'machines').description('manage enrolled machines');

  machines
    .command('list')
    .description('list the machines that may renew by certificate')
    .option('--only <states>', `only those that are any of these: ${MACHINE_FILTERS.join(',')}`, readFilters)
    .option('--id <pattern>', 'only those with this SPIFFE ID, in which * stands for a segment', readPattern)
    .option('--limit <count>', `at most this many (default: ${PAGE}, or with --json all)`, wholeNumber(1_000_000))
    .option('--after <cursor>', 'go on from where a page ended', readCursor)
    .addOption(jsonOption())
    .action((options: JsonOption & MachineQuery, command: Command) =>
      withAdmin(command, async (admin) => {
        const { id, only, after, limit = options.json ? undefined : PAGE } = options;
        const found = await admin('machines list', { id, only, after, limit: limit && limit + 1 });
        const page = found.slice(0, limit);
        report(options, page, linesOf);
        if (found.length > page.length) console.error(`There are more; go on with --after ${page.at(-1)?.cursor}`);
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

function linesOf(machines: readonly MachineSummary[]): string[] {
  return [
    ...table([
      ['NAME', 'ID', 'STATE', 'LAST SEEN', 'CREDENTIAL', 'EXPIRES', 'CONDITIONS'],
      ...machines.map(({ name, id, state, seenAt, principal, notAfter = '-', conditions }) => [
        name,
        id,
        state,
        seenAt,
        principal,
        notAfter,
        conditions.join(',') || '-',
      ]),
    ]),
    ...machines.flatMap(({ name, superseded }) =>
      superseded
        ? `${name} may have been cloned: its superseded certificate ${superseded.serial} was presented from ${superseded.address} at ${superseded.at}.`
        : [],
    ),
  ];
}
