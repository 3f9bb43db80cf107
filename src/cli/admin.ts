import type { Command } from 'commander';
import { type Admin, localAdmin } from '../admin/operations.js';
import { writeCertificates } from '../pki/certificate.js';
import { writePrivateKey } from '../pki/signer.js';
import { formatAddress, parseAddress } from '../runtime/address.js';
import { UsageError } from '../runtime/errors.js';
import { argument, withCore } from './options.js';

interface RemoteFlags {
  readonly server?: string;
  readonly serverName?: string;
  readonly identity?: string;
}

const readServer = argument((text) => formatAddress(parseAddress(text)));

/** Adds a command that can be run from elsewhere. The flags hold for its subcommands too. */
export function adminCommand(parent: Command, name: string): Command {
  return parent
    .command(name)
    .option('--server <host:port>', 'ask this running CA, and do not use --config', readServer)
    .option('--identity <directory>', 'with --server: the files of an identity that has a role in admin.roles')
    .option('--server-name <name>', "with --server: the name in the CA's certificate, if it is not the host");
}

/** Runs `work` against the server that the flags name or, with none, on the store itself. */
export async function withAdmin<T>(command: Command, work: (admin: Admin) => Promise<T>): Promise<T> {
  const { server, serverName, identity } = command.optsWithGlobals<RemoteFlags>();
  if ((server ?? serverName ?? identity) === undefined) return withCore(command, (core) => work(localAdmin(core)));
  if (!server || !identity) throw new UsageError('to ask a running CA, give both --server and --identity');

  const [{ readIdentity }, { connectAdmin }] = await Promise.all([
    import('../agent/identity/read.js'),
    import('../client/admin.js'),
  ]);
  const { key, chain, roots } = await readIdentity(identity).catch((cause: unknown) => {
    throw new UsageError(`${identity} holds no identity; make one with \`castellan enroll --out\``, { cause });
  });
  const connection = connectAdmin({
    server,
    serverName,
    roots: writeCertificates(roots),
    identity: { key: writePrivateKey(key), chain: writeCertificates(chain) },
  });
  return work(connection.call as Admin).finally(connection.close);
}
