import { type Command, Option } from 'commander';
import type { Admin } from '../admin/operations.js';
import { type TokenRequest, tokenNameOf } from '../admin/tokens.js';
import { type Attributes, withAttribute } from '../enrolment/attributes.js';
import { MAX_TOKEN_USES } from '../enrolment/join-tokens.js';
import { parseSpiffeId } from '../pki/spiffe-id.js';
import { explain, UsageError } from '../runtime/errors.js';
import { readDuration } from '../runtime/settings.js';
import { adminCommand, withAdmin } from './admin.js';
import { readText } from './enroll-options.js';
import { type ListedMachine, parseMachineList } from './machine-list.js';
import { argument, type JsonOption, jsonOption, wholeNumber } from './options.js';
import { note, report, table } from './output.js';

type CreateOptions = JsonOption & Partial<TokenRequest> & { readonly from?: string; readonly attribute?: Attributes };

export function addToken(program: Command): void {
  const token = adminCommand(program, 'token').description('manage join tokens');

  token
    .command('create')
    .description('make a join token, and print it')
    .option('--id <id>', 'the SPIFFE ID that it enrols', argument(parseSpiffeId))
    .addOption(
      new Option(
        '--from <file>',
        'instead, a token for the ID on each line of a file, or of standard input with -',
      ).conflicts('id'),
    )
    .option('--ttl <duration>', 'how long it can be used (default: 1h)', argument(readDuration))
    .option('--uses <count>', 'how many machines it enrols', wholeNumber(MAX_TOKEN_USES), 1)
    .option(
      '--attribute <name=value>',
      "a value for policy's templates; repeat it for more",
      (text, earlier?: Attributes) => argument((pair) => withAttribute(earlier, pair))(text),
    )
    .addOption(jsonOption())
    .action((options: CreateOptions, command: Command) => {
      const { id, from, ttl, uses, attribute: attributes } = options;
      if (from !== undefined) {
        const machines = parseMachineList(readText(from), from === '-' ? 'standard input' : from, attributes);
        return withAdmin(command, (admin) => createEach(admin, machines, options));
      }
      if (!id) throw new UsageError('give a SPIFFE ID with --id, or a list of them with --from');
      return withAdmin(command, async (admin) => {
        const { notes, ...created } = await admin('token create', { id, ttl, uses, attributes });
        note(notes);
        report(options, created, () => [created.token]);
      });
    });

  token
    .command('list')
    .description('list join tokens, without their secrets')
    .addOption(jsonOption())
    .action((options: JsonOption, command: Command) =>
      withAdmin(command, async (admin) => {
        const tokens = await admin('token list', {});
        report(options, tokens, () =>
          table([
            ['NAME', 'ID', 'STATE', 'USED', 'EXPIRES'],
            ...tokens.map(({ name, id, state, used, uses, expiresAt }) => [
              name,
              id,
              state,
              `${used}/${uses}`,
              expiresAt,
            ]),
          ]),
        );
      }),
    );

  token
    .command('revoke')
    .description('stop a join token from being used; machines that it has enrolled stay enrolled')
    .argument('<token>', 'its name from `token list`, or the whole token')
    .action((text: string, _options, command: Command) =>
      withAdmin(command, async (admin) => {
        const { name } = await admin('token revoke', { name: tokenNameOf(text) });
        console.log(`Revoked join token ${name}.`);
      }),
    );
}

/** Makes no token unless every line is good. If it fails later, it still prints those that it has made. */
async function createEach(admin: Admin, machines: readonly ListedMachine[], options: CreateOptions): Promise<void> {
  const { ttl, uses } = options;
  for (const { place, ...machine } of machines) {
    await admin('token check', { ...machine, ttl, uses }).catch((error: unknown) => {
      const message = `${place}: ${explain(error)}. No token was made`;
      throw error instanceof UsageError ? new UsageError(message) : new Error(message);
    });
  }
  const made: { id: string; token: string }[] = [];
  const allNotes = new Set<string>();
  try {
    for (const { place, ...machine } of machines) {
      const { notes, ...created } = await admin('token create', { ...machine, ttl, uses }).catch((cause: unknown) => {
        throw new Error(`${place} and the lines after it got no token`, { cause });
      });
      made.push(created);
      for (const text of notes) allNotes.add(text);
    }
  } finally {
    note([...allNotes]);
    report(options, made, () => made.map(({ id, token }) => `${id} ${token}`));
  }
}
