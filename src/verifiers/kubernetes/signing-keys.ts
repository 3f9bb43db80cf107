import { createPublicKey, type JsonWebKey, type KeyObject, verify } from 'node:crypto';
import { setTimeout as sleep } from 'node:timers/promises';
import type { Cluster } from '../../kubernetes/cluster.js';
import { hasStatus } from '../../kubernetes/error.js';
import { singleFlight } from '../../runtime/once.js';
import { MINUTE, SECOND } from '../../runtime/time.js';
import type { Token } from './token.js';

/** `unknown` leaves it to the API server. */
export type SignatureStatus = 'valid' | 'invalid' | 'other-issuer' | 'unknown';

/** The keys that a cluster signs its tokens with. They let a forged token be refused without a call. */
export interface SigningKeys {
  checkSignature(token: Token): Promise<SignatureStatus>;
  /** Whether a key that has been read already signed the token. */
  signed(token: Token): boolean;
  /** The issuer that the cluster names now. Undefined if it publishes nothing, or has not been reached of late. */
  issuer(): string | undefined;
  /** Reads the keys again, once a second at most. Callers share the wait. */
  refresh(): Promise<void>;
}

interface Published {
  readonly issuer?: string;
  readonly keys: ReadonlyMap<string | undefined, { readonly key: KeyObject; readonly hash: string }>;
}

const HASHES = new Map([
  ['RS256', 'sha256'],
  ['ES256', 'sha256'],
  ['ES384', 'sha384'],
  ['ES512', 'sha512'],
]);
export const KEY_REFRESH = MINUTE;

export function signingKeys(cluster: Cluster): SigningKeys {
  let published: Published | undefined;
  // These two are on the monotonic clock.
  let askedAt = Number.NEGATIVE_INFINITY;
  let readAt = 0;
  /** Whether a published key has verified a token. With an external signer none may, and reading again only delays. */
  let proven = false;

  const refresh = singleFlight(async () => {
    const wait = askedAt + SECOND - performance.now();
    if (wait > 0) await sleep(wait);
    askedAt = performance.now();
    published = await read(cluster);
    readAt = askedAt;
    proven &&= published.keys.size > 0;
  });

  function statusOf({ keyId, issuer, signed, signature }: Token): SignatureStatus {
    const signer = published?.keys.get(keyId);
    if (!signer) return published?.issuer === undefined || published.issuer === issuer ? 'unknown' : 'other-issuer';
    // The key decides the algorithm, whatever the token's header says.
    const key = { key: signer.key, dsaEncoding: 'ieee-p1363' as const };
    if (!verify(signer.hash, Buffer.from(signed), key, Buffer.from(signature, 'base64url'))) return 'invalid';
    proven = true;
    return 'valid';
  }

  return {
    async checkSignature(token) {
      if (!published) await refresh();
      const first = statusOf(token);
      if (first !== 'unknown' || !proven) return first;
      // The key may be newer than our copy. If it is still unknown, the published set may be what lags.
      await refresh();
      return statusOf(token);
    },
    signed: (token) => statusOf(token) === 'valid',
    issuer: () => (performance.now() - readAt < 3 * KEY_REFRESH ? published?.issuer : undefined),
    refresh,
  };
}

/** From the API server itself, and never from `jwks_uri`, which may be anywhere. */
async function read(cluster: Cluster): Promise<Published> {
  try {
    const headers = { accept: '*/*' };
    const [{ issuer }, { keys }] = await Promise.all([
      cluster.request<{ issuer: string }>('GET', '/.well-known/openid-configuration', { headers }),
      cluster.request<{ keys: (JsonWebKey & { kid: string; alg: string })[] }>('GET', '/openid/v1/jwks', { headers }),
    ]);
    const usable = keys.flatMap((jwk) => {
      const hash = HASHES.get(jwk.alg);
      return hash ? [[jwk.kid, { key: createPublicKey({ key: jwk, format: 'jwk' }), hash }] as const] : [];
    });
    return { issuer, keys: new Map(usable) };
  } catch (error) {
    if (hasStatus(error, 403, 404)) return { keys: new Map() };
    throw error;
  }
}
