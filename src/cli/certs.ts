import type { Command } from 'commander';
import { type CertificateQuery, type IssuedCertificate, MAX_CERTIFICATES } from '../admin/certificates.js';
import type { ReportedHolder } from '../admin/holders.js';
import { parseSerial } from '../pki/serial.js';
import { parseSpiffeId, type SpiffeId } from '../pki/spiffe-id.js';
import { adminCommand, withAdmin } from './admin.js';
import { argument, type JsonOption, jsonOption, wholeNumber } from './options.js';
import { note, report, table } from './output.js';

type ListOptions = JsonOption & CertificateQuery & { readonly id?: SpiffeId };

const DEFAULT_LIMIT = 10_000;

export function addCerts(program: Command): void {
  const certs = adminCommand(program, 'certs').description('search the ledger of issued certificates');

  certs
    .command('list')
    .description('list certificates, newest first; with no ledger, the identities that hold one')
    .option('--id <id>', 'only those of this SPIFFE ID', argument(parseSpiffeId))
    .option('--valid', 'only those that have not expired')
    .option('--limit <count>', 'at most this many', wholeNumber(MAX_CERTIFICATES), DEFAULT_LIMIT)
    .addOption(jsonOption())
    .action((options: ListOptions, command: Command) =>
      withAdmin(command, async (admin) => {
        const { id, valid, limit } = options;
        const found = await admin('certs list', { id, valid, limit });
        if ('certificates' in found) report(options, found.certificates, certificateTable);
        else {
          report(options, found.holders, holderTable);
          note(found.notCovered);
        }
        if (found.more)
          console.error(`There are more than these ${options.limit}; raise --limit or narrow the search.`);
      }),
    );

  certs
    .command('show')
    .description('show one certificate')
    .argument('<serial>', 'in hex, with or without colons', argument(parseSerial))
    .addOption(jsonOption())
    .action((serial: string, options: JsonOption, command: Command) =>
      withAdmin(command, async (admin) => {
        report(options, await admin('certs show', { serial }), (fields) =>
          table(Object.entries(fields).map(([name, value]) => [name, String(value)])),
        );
      }),
    );
}

function certificateTable(certificates: readonly IssuedCertificate[]): string[] {
  return table([
    ['SERIAL', 'ID', 'ISSUED', 'EXPIRES', 'VERIFIER'],
    ...certificates.map((entry) => [entry.serial, entry.id, entry.issuedAt, entry.notAfter, entry.verifier]),
  ]);
}

function holderTable(holders: readonly ReportedHolder[]): string[] {
  return table([
    ['ID', 'LAST ISSUED', 'EXPIRES', 'ROOT'],
    ...holders.map(({ id, issuedAt, notAfter, root }) => [id, issuedAt, notAfter, `${root.role}: ${root.subject}`]),
  ]);
}
