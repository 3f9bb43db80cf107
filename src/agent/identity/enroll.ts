import type { z } from 'zod';
import { credentialSettings } from '../../client/credentials/credential.js';
import { parseProxy } from '../../client/proxy.js';
import type { Svid } from '../../client/svid.js';
import { readCertificates } from '../../pki/certificate.js';
import type { KeyType } from '../../pki/signer.js';
import { UsageError } from '../../runtime/errors.js';
import { openIdentityDirectory } from './directory.js';
import { enrolmentOf } from './enrolment.js';

export interface EnrollOptions {
  /** `HOST:PORT`. Several are tried in turn. */
  readonly server: string | readonly string[];
  readonly serverName?: string;
  /** An HTTP proxy to go through, as `http://[USER:PASSWORD@]HOST:PORT`. */
  readonly proxy?: string;
  /** A join token, or any other bearer token that the CA knows. */
  readonly token?: string;
  /** In place of `token`: a cloud identity of this machine. */
  readonly credential?: z.input<typeof credentialSettings>;
  /** PEM. A join token needs none, since it pins the root itself. */
  readonly roots?: string;
  /** Gets `key.pem`, `cert-chain.pem` and `root-cert.pem`. */
  readonly directory: string;
  readonly keyType?: KeyType;
  readonly ttl?: number;
}

/** Trades a credential for a certificate, once. */
export async function enroll({ server, proxy, token, roots, directory, ...options }: EnrollOptions): Promise<Svid> {
  const servers = [server].flat();
  if (servers.length === 0) throw new UsageError("give the CA's address");
  if (proxy !== undefined) parseProxy(proxy);
  const settings = {
    ...options,
    servers,
    clock: Date.now,
    proxy: proxy === undefined ? undefined : () => proxy,
    token: token === undefined ? undefined : () => token,
    credential: credentialSettings.optional().parse(options.credential),
    caRoots: roots === undefined ? undefined : () => readCertificates(roots),
  };
  const out = await openIdentityDirectory(directory);
  return (await enrolmentOf(settings, out).enrol().finally(out.close)).svid;
}
