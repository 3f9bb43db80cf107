import type { Command } from 'commander';
import { type CertificateQuery, listCertificates, showCertificate } from '../admin/certificates.js';
import { listHolders } from '../admin/holders.js';
import type { Core } from '../app/core.js';
import { parseSerial } from '../pki/serial.js';
import { parseSpiffeId } from '../pki/spiffe-id.js';
import { argument, type JsonOption, jsonOption, wholeNumber, withCore } from './options.js';
import { note, report, table } from './output.js';

type ListOptions = JsonOption & CertificateQuery;

const DEFAULT_LIMIT = 10_000;

export function addCerts(program: Command): void {
  const certs = program.command('certs').description('search the ledger of issued certificates');

  certs
    .command('list')
    .description('list certificates, newest first; with no ledger, the identities that hold one')
    .option('--id <id>', 'only those of this SPIFFE ID', argument(parseSpiffeId))
    .option('--valid', 'only those that have not expired')
    .option('--limit <count>', 'at most this many', wholeNumber(1_000_000), DEFAULT_LIMIT)
    .addOption(jsonOption())
    .action((options: ListOptions, command: Command) =>
      withCore(command, async (core) => {
        const more = await (core.ledger ? printCertificates : printHolders)(core, options);
        if (more) console.error(`There are more than these ${options.limit}; raise --limit or narrow the search.`);
      }),
    );

  certs
    .command('show')
    .description('show one certificate')
    .argument('<serial>', 'in hex, with or without colons', argument(parseSerial))
    .addOption(jsonOption())
    .action((serial: string, options: JsonOption, command: Command) =>
      withCore(command, async (core) => {
        report(options, await showCertificate(core, serial), (fields) =>
          table(Object.entries(fields).map(([name, value]) => [name, String(value)])),
        );
      }),
    );
}

/** Like the next, it says whether the limit left some out. */
async function printCertificates(core: Core, options: ListOptions): Promise<boolean> {
  const { certificates, more } = await listCertificates(core, options);
  report(options, certificates, (list) =>
    table([
      ['SERIAL', 'ID', 'ISSUED', 'EXPIRES', 'VERIFIER'],
      ...list.map((entry) => [entry.serial, entry.id, entry.issuedAt, entry.notAfter, entry.verifier]),
    ]),
  );
  return more;
}

async function printHolders(core: Core, options: ListOptions): Promise<boolean> {
  const { holders, more, notCovered } = await listHolders(core, options);
  report(options, holders, (list) =>
    table([
      ['ID', 'LAST ISSUED', 'EXPIRES', 'ROOT'],
      ...list.map(({ id, issuedAt, notAfter, root }) => [id, issuedAt, notAfter, `${root.role}: ${root.subject}`]),
    ]),
  );
  note(notCovered);
  return more;
}
