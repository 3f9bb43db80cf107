import { readFileSync } from 'node:fs';
import { type Command, Option } from 'commander';
import { formatAddress, parseAddress } from '../common/address.js';
import { UsageError } from '../common/errors.js';
import { readDuration } from '../common/settings.js';
import { formatTime } from '../common/time.js';
import { readCertificates, writeCertificates } from '../pki/certificate.js';
import { KEY_TYPES, type KeyType } from '../pki/signer.js';
import { argument, type JsonOption, jsonOption } from './options.js';
import { report } from './output.js';

interface Options extends JsonOption {
  readonly server: string;
  readonly serverName?: string;
  readonly token?: string;
  readonly tokenFile?: string;
  readonly caFile?: string;
  readonly out: string;
  readonly keyType: KeyType;
  readonly ttl?: number;
}

const readText = (file: string): string => readFileSync(file === '-' ? 0 : file, 'utf8');

export function addEnroll(program: Command): void {
  program
    .command('enroll')
    .description('trade a token for a key and certificate, once')
    .requiredOption(
      '--server <host:port>',
      'the CA',
      argument((text) => formatAddress(parseAddress(text))),
    )
    .option('--server-name <name>', "the name in the CA's certificate, if it is not the host")
    .addOption(new Option('--token <token>', 'a join token').env('CASTELLAN_TOKEN'))
    .option('--token-file <file>', 'read the token from a file, or from standard input with -', argument(readText))
    .option(
      '--ca-file <file>',
      'roots to trust, for a token that is not a join token',
      argument((file) => writeCertificates(readCertificates(readText(file)))),
    )
    .requiredOption('--out <directory>', 'where key.pem, cert-chain.pem and root-cert.pem go')
    .addOption(new Option('--key-type <type>', 'the kind of key to make').choices(KEY_TYPES).default('P-256'))
    .option('--ttl <duration>', "the lifetime to ask for (default: the CA's)", argument(readDuration))
    .addOption(jsonOption())
    .action(async (options: Options) => {
      const token = (options.tokenFile ?? options.token)?.trim();
      if (!token) throw new UsageError('give the token with --token, --token-file or CASTELLAN_TOKEN');
      const { enroll } = await import('../agent/enroll.js');
      const { id, chain } = await enroll({ ...options, token, roots: options.caFile, directory: options.out });
      const result = { id, serial: chain[0].serial, notAfter: formatTime(chain[0].notAfter), directory: options.out };
      report(options, result, () => [`Enrolled ${id} until ${result.notAfter}. Its files are in ${options.out}.`]);
    });
}
