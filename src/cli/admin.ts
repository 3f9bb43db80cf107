import type { Command } from 'commander';
import { type Admin, localAdmin } from '../admin/operations.js';
import type { ClientSettings } from '../client/client.js';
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

/** How to reach the server that the flags name. Undefined if they name none. */
export async function remoteConnection(command: Command): Promise<ClientSettings | undefined> {
  const { server, serverName, identity } = command.optsWithGlobals<RemoteFlags>();
  if ((server ?? serverName ?? identity) === undefined) return undefined;
  if (!server || !identity) throw new UsageError('to ask a running CA, give both --server and --identity');

  const { readIdentity } = await import('../agent/identity/read.js');
  const { key, chain, roots } = await readIdentity(identity).catch((cause: unknown) => {
    throw new UsageError(`${identity} holds no identity; make one with \`castellan enroll --out\``, { cause });
  });
  return {
    server,
    serverName,
    roots: writeCertificates(roots),
    identity: { key: writePrivateKey(key), chain: writeCertificates(chain) },
  };
}

/** Runs `work` against that server or, with none, on the store itself. */
export async function withAdmin<T>(command: Command, work: (admin: Admin) => Promise<T>): Promise<T> {
  const settings = await remoteConnection(command);
  if (!settings) return withCore(command, (core) => work(localAdmin(core)));
  const connection = (await import('../client/admin.js')).connectAdmin(settings);
  return work(connection.call as Admin).finally(connection.close);
}
