import { readFileSync } from 'node:fs';
import { type Command, Option } from 'commander';
import { type CredentialSettings, credentialSettings } from '../client/credentials/credential.js';
import { parseSettings } from '../config/parse.js';
import { KEY_TYPES, type KeyType } from '../pki/signer.js';
import { formatAddress, parseAddress } from '../runtime/address.js';
import { UsageError } from '../runtime/errors.js';
import { readDuration } from '../runtime/settings.js';
import { argument } from './argument.js';

// The flags that `enroll` and `agent` share.

export interface EnrollFlags {
  readonly server?: readonly string[];
  readonly serverName?: string;
  readonly proxy?: string;
  readonly token?: string;
  readonly tokenFile?: string;
  readonly credential?: string;
  readonly audience?: string;
  readonly region?: string;
  readonly credentialEndpoint?: string;
  readonly caFile?: string;
  readonly out?: string;
  readonly keyType?: KeyType;
  readonly ttl?: number;
}

const readServer = argument((text) => formatAddress(parseAddress(text)));

export function addEnrollFlags(command: Command, { required }: { required: boolean }): Command {
  return command
    .addOption(
      new Option('--server <host:port>', 'the CA; repeat it for more addresses')
        .argParser((text, earlier: string[] = []) => [...earlier, readServer(text)])
        .makeOptionMandatory(required),
    )
    .option('--server-name <name>', "the name in the CA's certificate, if it is not the host")
    .addOption(
      // It has no parser, since commander would quote a value that is refused, password and all.
      new Option('--proxy <url>', 'reach the CA through this HTTP proxy').env('CASTELLAN_PROXY'),
    )
    .addOption(new Option('--token <token>', 'a join token').env('CASTELLAN_TOKEN'))
    .option('--token-file <file>', 'read the token from a file, or from standard input with -')
    .addOption(
      new Option('--credential <type>', "use the cloud's word in place of a token")
        .choices(['gcp', 'aws-instance', 'aws-iam'])
        .conflicts(['token', 'tokenFile']),
    )
    .option('--audience <name>', "for gcp and aws-iam: what the CA's verifier expects, by default its trust domain")
    .option('--region <region>', 'for aws-iam: the region of STS')
    .option('--credential-endpoint <url>', 'the metadata service or STS, if it is not the usual one')
    .option('--ca-file <file>', 'roots to trust, for any credential but a join token')
    .addOption(
      new Option('--out <directory>', 'where key.pem, cert-chain.pem and root-cert.pem go').makeOptionMandatory(
        required,
      ),
    )
    .addOption(new Option('--key-type <type>', 'the kind of key to make (default: P-256)').choices(KEY_TYPES))
    .option('--ttl <duration>', "the lifetime to ask for (default: the CA's)", argument(readDuration));
}

export function readText(file: string): string {
  try {
    return readFileSync(file === '-' ? 0 : file, 'utf8');
  } catch (cause) {
    throw new UsageError(`cannot read ${file}`, { cause });
  }
}

/** The cloud credential that the flags name, if any. */
export function cloudCredentialOf(flags: EnrollFlags): CredentialSettings | undefined {
  const { credential: type, audience, region, credentialEndpoint: endpoint } = flags;
  const given = Object.entries({ audience, region, endpoint }).filter(([, value]) => value !== undefined);
  if (type) return parseSettings(credentialSettings, { type, ...Object.fromEntries(given) }, `--credential ${type}`);
  if (given.length > 0) throw new UsageError('--audience, --region and --credential-endpoint go with --credential');
  return undefined;
}
