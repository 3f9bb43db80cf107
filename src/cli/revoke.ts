import { type Command, Option } from 'commander';
import type { Core } from '../app/core.js';
import { enrolments } from '../enrolment/enrolments.js';
import { parseSerial } from '../pki/serial.js';
import { parseSpiffeId, type SpiffeId, trustDomainOf } from '../pki/spiffe-id.js';
import { listRevocations, type Revocation, revoke, undoRevocation } from '../revocation/revocations.js';
import { UsageError } from '../runtime/errors.js';
import { formatTime } from '../runtime/time.js';
import { findLineage } from '../store/ledger.js';
import { argument, type JsonOption, jsonOption, withCore } from './options.js';
import { report, table } from './output.js';

interface Options extends JsonOption {
  readonly id?: SpiffeId;
  readonly serial?: string;
  readonly reason?: string;
  readonly force?: boolean;
  readonly undo?: boolean;
  readonly list?: boolean;
}

const MAX_REASON = 200;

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
  program
    .command('revoke')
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
      if (options.list) return withCore(command, (core) => list(core, options));
      const target = options.id ?? options.serial;
      if (target === undefined) throw new UsageError('give --id, --serial or --list');
      return withCore(command, (core) => (options.undo ? undo : add)(core, target, options));
    });
}

function summarise({ by, target, lineage, reason, revokedAt }: Revocation) {
  return { [by]: target, lineage, reason, revokedAt: formatTime(revokedAt) };
}

async function list({ store }: Core, options: Options): Promise<void> {
  const entries = await listRevocations(store);
  report(options, entries.map(summarise), () =>
    table([
      ['BY', 'TARGET', 'REVOKED', 'REASON'],
      ...entries.map(({ by, target, revokedAt, reason = '' }) => [by, target, formatTime(revokedAt), reason]),
    ]),
  );
}

async function add(core: Core, target: string, options: Options): Promise<void> {
  const { store, ledger, trustDomain, config, clock } = core;
  const { id, serial, reason, force } = options;
  if (id && trustDomainOf(id) !== trustDomain) throw new UsageError(`${id} is outside trust domain ${trustDomain}`);
  if (id === config.server.id) throw new UsageError(`${id} is the CA's own identity, which no caller can have`);
  if (serial && ledger && !force && (await ledger.find({ serial, limit: 1 })).length === 0) {
    throw new Error(`the ledger has no certificate ${serial}; check the serial, or add --force to revoke it anyway`);
  }
  if (serial && !ledger && !force && config.authority.mode === 'ra') {
    throw new Error(
      "the upstream picks an RA's serials, and this store has no ledger to link one to its holder, who could go on renewing; revoke by --id",
    );
  }
  const lineage = serial && (await findLineage(ledger, serial));
  const entry = await revoke(store, { by: id ? 'id' : 'serial', target, lineage, reason, revokedAt: clock() });
  if (lineage && !(await enrolments(store).get(lineage))) {
    console.error(
      'Note: its holder is not an enrolled machine. If it has a token that still works, revoke by --id too.',
    );
  }
  report(options, summarise(entry), () => [`Revoked ${target}. What has been issued stays valid until it expires.`]);
}

async function undo({ store, ledger }: Core, target: string, options: Options): Promise<void> {
  const { id, serial } = options;
  await undoRevocation(store, { target, lineage: serial && (await findLineage(ledger, serial)) });
  report(options, { id, serial, undone: true }, () => [`${target} is no longer revoked.`]);
}
