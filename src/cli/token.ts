import type { Command } from 'commander';
import { ensureRecord, readRecord } from '../ca/context.js';
import { generationsOf } from '../ca/record.js';
import { trustOf } from '../ca/trust.js';
import { createJoinToken, isExposed, joinTokens, MAX_TOKEN_USES, stateOf } from '../enrolment/join-tokens.js';
import { parseSpiffeId, type SpiffeId, trustDomainOf } from '../pki/spiffe-id.js';
import { parseJoinToken } from '../protocol/join-token.js';
import { UsageError } from '../runtime/errors.js';
import { readDuration } from '../runtime/settings.js';
import { formatTime, HOUR } from '../runtime/time.js';
import { argument, type JsonOption, jsonOption, wholeNumber, withCore } from './options.js';
import { report, table } from './output.js';

export function addToken(program: Command): void {
  const token = program.command('token').description('manage join tokens');

  token
    .command('create')
    .description('make a join token, and print it')
    .requiredOption('--id <id>', 'the SPIFFE ID that it enrols', argument(parseSpiffeId))
    .option('--ttl <duration>', 'how long it can be used (default: 1h)', argument(readDuration))
    .option('--uses <count>', 'how many machines it enrols', wholeNumber(MAX_TOKEN_USES), 1)
    .addOption(jsonOption())
    .action((options: JsonOption & { id: SpiffeId; ttl?: number; uses: number }, command: Command) =>
      withCore(command, async (core) => {
        const { id, ttl = HOUR, uses } = options;
        const { trustDomain, config, store, clock } = core;
        if (trustDomainOf(id) !== trustDomain) throw new UsageError(`${id} is outside trust domain ${trustDomain}`);
        if (id === config.server.id) throw new UsageError(`${id} is the CA's own identity; choose another`);
        if (!config.verifiers.some(({ type }) => type === 'join-token')) {
          console.error('Note: this configuration has no join-token verifier, and the token is of no use without one.');
        }
        if (!(await readRecord(core))) console.error('Note: the store was empty, so the CA is being set up now.');
        const pins = generationsOf(await ensureRecord(core)).flatMap(({ anchors }) => anchors);
        const createdAt = clock();
        const text = await createJoinToken(store, { id, pins, createdAt, expiresAt: createdAt + ttl, uses });
        const name = parseJoinToken(text)?.name;
        report(options, { token: text, name, id, uses, expiresAt: formatTime(createdAt + ttl) }, () => [text]);
      }),
    );

  token
    .command('list')
    .description('list join tokens, without their secrets')
    .addOption(jsonOption())
    .action((options: JsonOption, command: Command) =>
      withCore(command, async (core) => {
        const { store, clock } = core;
        const record = await readRecord(core);
        const trust = record && trustOf(record);
        const stored = (await joinTokens(store).list()).sort((a, b) => a.value.createdAt - b.value.createdAt);
        const tokens = stored.map(({ name, value }) => ({
          name,
          id: value.id,
          state: trust && isExposed(value, trust) ? 'revoked' : stateOf(value, clock()),
          used: value.spentBy.length,
          uses: value.uses,
          expiresAt: formatTime(value.expiresAt),
        }));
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
      withCore(command, async ({ store }) => {
        const name = parseJoinToken(text)?.name ?? text.trim().toLowerCase();
        if (!/^[0-9a-f]{16}$/.test(name))
          throw new UsageError('give a whole join token, or its name from `castellan token list`');
        await joinTokens(store).update(name, (stored) => {
          if (!stored) throw new Error(`there is no join token ${name}`);
          return { ...stored, revoked: true };
        });
        console.log(`Revoked join token ${name}.`);
      }),
    );
}
