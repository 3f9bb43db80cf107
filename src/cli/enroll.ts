import type { Command } from 'commander';
import { readCertificates, writeCertificates } from '../pki/certificate.js';
import { UsageError } from '../runtime/errors.js';
import { formatTime } from '../runtime/time.js';
import { addEnrollFlags, cloudCredentialOf, type EnrollFlags, readText } from './enroll-options.js';
import { type JsonOption, jsonOption } from './options.js';
import { report } from './output.js';

type Options = EnrollFlags & JsonOption & { readonly keep?: boolean } & Required<Pick<EnrollFlags, 'server' | 'out'>>;

export function addEnroll(program: Command): void {
  const command = program.command('enroll').description('trade a token for a key and certificate, once');
  addEnrollFlags(command, { required: true })
    .option('--keep', 'change nothing if the directory has an unexpired identity, whichever token obtained it')
    .addOption(jsonOption())
    .action(async (options: Options) => {
      const { tokenFile, caFile, out: directory } = options;
      const credential = cloudCredentialOf(options);
      const token = (tokenFile === undefined ? options.token : readText(tokenFile))?.trim();
      if (!token && !credential)
        throw new UsageError('give the token with --token, --token-file or CASTELLAN_TOKEN, or a --credential');
      const roots = caFile === undefined ? undefined : readRoots(caFile);
      const { enroll } = await import('../agent/identity/enroll.js');
      const { id, chain, changed } = await enroll({
        ...options,
        proxy: options.proxy || undefined,
        token,
        credential,
        roots,
        directory,
      });
      const result = { id, serial: chain[0].serial, notAfter: formatTime(chain[0].notAfter), directory, changed };
      const headline = changed ? `Enrolled ${id}` : `Nothing was changed: ${id} is already enrolled`;
      report(options, result, () => [`${headline} until ${result.notAfter}. Its files are in ${directory}.`]);
    });
}

function readRoots(file: string): string {
  const text = readText(file);
  try {
    return writeCertificates(readCertificates(text));
  } catch (cause) {
    throw new UsageError(`cannot read the CA's roots from ${file}`, { cause });
  }
}
