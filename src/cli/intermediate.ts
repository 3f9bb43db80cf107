import { readFileSync, statSync, writeFileSync } from 'node:fs';
import { type Command, Option } from 'commander';
import { type CsrRequest, installIntermediate, intermediateCsr } from '../admin/intermediate.js';
import { parseSubject } from '../pki/ca-csr.js';
import type { Certificate } from '../pki/certificate.js';
import { readExported } from '../pki/exported.js';
import { explain, UsageError } from '../runtime/errors.js';
import { argument, type JsonOption, jsonOption, withCore } from './options.js';
import { describeCertificate, report, table } from './output.js';

interface InstallOptions extends JsonOption {
  readonly roots?: string;
  readonly rotate?: boolean;
  readonly emergency?: boolean;
  readonly yes?: boolean;
}

const MAX_FILE_BYTES = 1024 * 1024;

const OUTCOMES = {
  installed: 'Installed. `castellan serve` can start.',
  renewed: 'Installed. Running servers take it up by themselves.',
  rotating: 'A rotation to its root has started; follow it with `castellan rotate status`.',
  replaced: 'Installed. Its root is the only one trusted now, so restart every workload.',
};

export function addIntermediate(program: Command): void {
  const intermediate = program.command('intermediate').description('have the CA key certified by an offline root');

  intermediate
    .command('csr')
    .description('make a key in the key store, unless one is waiting, and print a CSR for it')
    .option('--subject <name>', 'as in "/O=Example/CN=Mesh CA"', argument(parseSubject))
    .option('--new-key', 'make another key, even though one is waiting')
    .option('--out <file>', 'write the CSR here')
    .action(({ out, ...request }: CsrRequest & { out?: string }, command: Command) =>
      withCore(command, async (core) => {
        const csr = await intermediateCsr(core, request);
        if (out) writeFileSync(out, csr);
        else process.stdout.write(csr);
      }),
    );

  intermediate
    .command('install')
    .description('start signing with the certificate that was made from the CSR')
    .argument('<file...>', 'the certificate, the CAs above it and the root: PEM, DER or PKCS#7, in any order')
    .option('--roots <file>', 'the whole trust bundle (default: the root of the chain, and those in use beside it)')
    .option('--rotate', 'if it is under another root, start a rotation to that one')
    .addOption(new Option('--emergency', 'trust its root alone, at once').conflicts('rotate'))
    .option('--yes', 'confirm --emergency')
    .addOption(jsonOption())
    .action((files: string[], options: InstallOptions, command: Command) =>
      withCore(command, async (core) => {
        const roots = options.roots === undefined ? undefined : readFile(options.roots);
        const result = await installIntermediate(core, { ...options, certificates: files.flatMap(readFile), roots });
        report(options, result, ({ outcome, certificate, root, warnings }) => [
          ...table([
            ['Intermediate', describeCertificate(certificate, core.clock())],
            ['Root', describeCertificate(root, core.clock())],
            ...warnings.map((warning) => ['Warning', warning]),
          ]),
          OUTCOMES[outcome],
        ]);
      }),
    );
}

function readFile(file: string): Certificate[] {
  try {
    if (statSync(file).size > MAX_FILE_BYTES) throw new Error('it is larger than 1 MiB');
    return readExported(readFileSync(file));
  } catch (error) {
    throw new UsageError(`${file} cannot be used: ${explain(error)}`);
  }
}
