import { type Command, Option } from 'commander';
import type { Admin } from '../admin/operations.js';
import { MAX_REASON } from '../admin/revocations.js';
import { parseSerial } from '../pki/serial.js';
import { parseSpiffeId, type SpiffeId } from '../pki/spiffe-id.js';
import { UsageError } from '../runtime/errors.js';
import { adminCommand, withAdmin } from './admin.js';
import { argument, type JsonOption, jsonOption } from './options.js';
import { note, report, table } from './output.js';

interface Options extends JsonOption {
  readonly id?: SpiffeId;
  readonly serial?: string;
  readonly reason?: string;
  readonly force?: boolean;
  readonly undo?: boolean;
  readonly list?: boolean;
}

function parseReason(text: string): string {
  if (text.length > MAX_REASON) throw new Error(`must be at most ${MAX_REASON} characters`);
  return text;
}

/** Commander would keep the last of two values, and the operator would think that both were revoked. */
function once<T>(parse: (text: string) => T): (text: string, previous: T | undefined) => T {
  return (text, previous) =>
    argument((value) => {
      if (previous !== undefined) throw new Error('give one at a time');
      return parse(value);
    })(text);
}

export function addRevoke(program: Command): void {
  adminCommand(program, 'revoke')
    .description('stop issuance and renewal; certificates already issued stay valid until they expire')
    .addOption(
      new Option('--id <id>', 'everything with this SPIFFE ID').argParser(once(parseSpiffeId)).conflicts('serial'),
    )
    .option('--serial <hex>', 'the machine that holds this certificate, or one renewed from it', once(parseSerial))
    .option('--reason <text>', 'a note to keep with it', argument(parseReason))
    .option('--force', 'revoke a serial that the ledger does not have')
    .addOption(new Option('--undo', 'lift the revocation').conflicts(['reason', 'force']))
    .addOption(new Option('--list', 'list what is revoked').conflicts(['id', 'serial', 'reason', 'force', 'undo']))
    .addOption(jsonOption())
    .action((options: Options, command: Command) => {
      if (options.list) return withAdmin(command, (admin) => list(admin, options));
      const { id, serial, reason, force, undo } = options;
      const target = id ? { id } : serial && { serial };
      if (!target) throw new UsageError('give --id, --serial or --list');
      return withAdmin(command, async (admin) => {
        if (undo)
          return report(options, await admin('revoke --undo', target), () => [`${id ?? serial} is no longer revoked.`]);
        const { notes, ...entry } = await admin('revoke', { ...target, reason, force });
        note(notes);
        const caveat = entry.known ? '' : ', but nothing known matches it';
        report(options, entry, () => [
          `Revoked ${id ?? serial}${caveat}. What has been issued stays valid until it expires.`,
        ]);
      });
    });
}

async function list(admin: Admin, options: Options): Promise<void> {
  report(options, await admin('revoke --list', {}), (entries) =>
    table([
      ['BY', 'TARGET', 'REVOKED', 'REASON'],
      ...entries.map(({ id, serial = '', revokedAt, reason = '' }) => [
        id ? 'id' : 'serial',
        id ?? serial,
        revokedAt,
        reason,
      ]),
    ]),
  );
}
