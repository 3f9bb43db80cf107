import type { Command } from 'commander';
import { parseSerial } from '../pki/serial.js';
import { parseSpiffeId } from '../pki/spiffe-id.js';
import { formatTime } from '../runtime/time.js';
import type { LedgerEntry } from '../store/ledger.js';
import { argument, type JsonOption, jsonOption, ledgerOf, wholeNumber, withCore } from './options.js';
import { report, table } from './output.js';

type Shown = Omit<LedgerEntry, 'issuedAt' | 'notAfter'> & { issuedAt: string; notAfter: string };

const DEFAULT_LIMIT = 10_000;

function shown(entry: LedgerEntry): Shown {
  return { ...entry, issuedAt: formatTime(entry.issuedAt), notAfter: formatTime(entry.notAfter) };
}

export function addCerts(program: Command): void {
  const certs = program.command('certs').description('search the ledger of issued certificates');

  certs
    .command('list')
    .description('list certificates, newest first')
    .option('--id <id>', 'only those of this SPIFFE ID', argument(parseSpiffeId))
    .option('--valid', 'only those that have not expired')
    .option('--limit <count>', 'at most this many', wholeNumber(1_000_000), DEFAULT_LIMIT)
    .addOption(jsonOption())
    .action((options: JsonOption & { id?: string; valid?: boolean; limit: number }, command: Command) =>
      withCore(command, async (core) => {
        const { id, valid, limit } = options;
        const entries = await ledgerOf(core).find({ id, validAt: valid ? core.clock() : undefined, limit: limit + 1 });
        report(options, entries.slice(0, limit).map(shown), (list) =>
          table([
            ['SERIAL', 'ID', 'ISSUED', 'EXPIRES', 'VERIFIER'],
            ...list.map((entry) => [entry.serial, entry.id, entry.issuedAt, entry.notAfter, entry.verifier]),
          ]),
        );
        if (entries.length > limit)
          console.error(`There are more than these ${limit}; raise --limit or narrow the search.`);
      }),
    );

  certs
    .command('show')
    .description('show one certificate')
    .argument('<serial>', 'in hex, with or without colons', argument(parseSerial))
    .addOption(jsonOption())
    .action((serial: string, options: JsonOption, command: Command) =>
      withCore(command, async (core) => {
        const [entry] = await ledgerOf(core).find({ serial, limit: 1 });
        if (!entry) throw new Error(`the ledger has no certificate with serial ${serial}`);
        report(options, shown(entry), (fields) =>
          table(Object.entries(fields).map(([name, value]) => [name, String(value)])),
        );
      }),
    );
}
