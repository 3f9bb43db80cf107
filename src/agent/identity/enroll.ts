import type { z } from 'zod';
import { credentialSettings } from '../../client/credentials/credential.js';
import { parseProxy } from '../../client/proxy.js';
import type { Svid } from '../../client/svid.js';
import { readCertificates } from '../../pki/certificate.js';
import type { KeyType } from '../../pki/signer.js';
import { UsageError } from '../../runtime/errors.js';
import { openIdentityDirectory } from './directory.js';
import { enrolmentOf } from './enrolment.js';
import { heldIdentity, noteToken } from './held.js';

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
  /** Leaves an unexpired identity in `directory` as it is, whatever credential obtained it. */
  readonly keep?: boolean;
}

export interface Enrolled extends Svid {
  /** False if the directory had its identity already. Nothing was then sent or written. */
  readonly changed: boolean;
}

/** Trades a credential for a certificate. It can be called again with the same join token, and then changes nothing. */
export async function enroll(request: EnrollOptions): Promise<Enrolled> {
  const { server, proxy, token, roots, directory, keep, ...options } = request;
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
  const held = await heldIdentity(directory, { token, keep, keyType: options.keyType });
  if (held) return { ...held, changed: false };

  const out = await openIdentityDirectory(directory);
  try {
    const { svid } = await enrolmentOf(settings, out).enrol();
    await noteToken(directory, token, svid);
    return { ...svid, changed: true };
  } finally {
    out.close();
  }
}
