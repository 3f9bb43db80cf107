import { createClient } from '../client/client.js';
import { fetchPinnedRoots } from '../client/pinned-roots.js';
import { requestSvid, type Svid } from '../client/svid.js';
import { UsageError } from '../common/errors.js';
import { formatJoinToken, parseJoinToken } from '../common/join-token.js';
import type { KeyType } from '../pki/signer.js';
import { pendingKey, writeSvid } from './files.js';

export interface EnrollOptions {
  /** `HOST:PORT`. */
  readonly server: string;
  readonly serverName?: string;
  readonly token: string;
  /** PEM. A join token needs none, since it pins the root itself. */
  readonly roots?: string;
  /** Gets `key.pem`, `cert-chain.pem` and `root-cert.pem`. */
  readonly directory: string;
  readonly keyType?: KeyType;
  readonly ttl?: number;
}

/** Trades a token for a certificate, once. */
export async function enroll(options: EnrollOptions): Promise<Svid> {
  const { server, serverName, directory, keyType = 'P-256', ttl } = options;
  const joinToken = parseJoinToken(options.token);
  const roots = options.roots ?? (joinToken && (await fetchPinnedRoots(server, joinToken.pins)));
  if (roots === undefined) {
    throw new UsageError(
      'this is not a whole join token; copy it again or, for another kind of token, name the roots with --ca-file',
    );
  }
  const key = await pendingKey(directory, keyType);
  const client = createClient({ server, serverName, roots });
  try {
    const svid = await requestSvid(client, key, {
      token: joinToken ? formatJoinToken(joinToken) : options.token.trim(),
      ttl,
    });
    await writeSvid(directory, svid);
    return svid;
  } finally {
    client.close();
  }
}
