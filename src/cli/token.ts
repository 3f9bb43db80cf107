import type { Command } from 'commander';
import { createToken, listTokens, revokeToken, type TokenRequest } from '../admin/tokens.js';
import { MAX_TOKEN_USES } from '../enrolment/join-tokens.js';
import { parseSpiffeId } from '../pki/spiffe-id.js';
import { readDuration } from '../runtime/settings.js';
import { argument, type JsonOption, jsonOption, wholeNumber, withCore } from './options.js';
import { note, report, table } from './output.js';

export function addToken(program: Command): void {
  const token = program.command('token').description('manage join tokens');

  token
    .command('create')
    .description('make a join token, and print it')
    .requiredOption('--id <id>', 'the SPIFFE ID that it enrols', argument(parseSpiffeId))
    .option('--ttl <duration>', 'how long it can be used (default: 1h)', argument(readDuration))
    .option('--uses <count>', 'how many machines it enrols', wholeNumber(MAX_TOKEN_USES), 1)
    .addOption(jsonOption())
    .action((options: JsonOption & TokenRequest, command: Command) =>
      withCore(command, async (core) => {
        const { notes, ...created } = await createToken(core, options);
        note(notes);
        report(options, created, () => [created.token]);
      }),
    );

  token
    .command('list')
    .description('list join tokens, without their secrets')
    .addOption(jsonOption())
    .action((options: JsonOption, command: Command) =>
      withCore(command, async (core) => {
        const tokens = await listTokens(core);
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
      withCore(command, async (core) => {
        const { name } = await revokeToken(core, text);
        console.log(`Revoked join token ${name}.`);
      }),
    );
}
