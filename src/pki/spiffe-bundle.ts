import type { Certificate } from './certificate.js';
import { type JwtKey, jwkOf } from './jwt-key.js';

export interface SpiffeBundle {
  readonly keys: readonly object[];
  readonly spiffe_sequence: number;
  /** In seconds. */
  readonly spiffe_refresh_hint: number;
}

/** A JWK Set with an `x509-svid` key for each root (X509-SVID, section 6), and `jwt-svid` keys (JWT-SVID, section 6). */
export function toSpiffeBundle(
  roots: readonly Certificate[],
  sequence: number,
  refreshHint: number,
  jwtKeys: readonly JwtKey[] = [],
): SpiffeBundle {
  const x509 = roots.map(({ publicKey, der }) => ({
    use: 'x509-svid',
    ...publicKey.export({ format: 'jwk' }),
    x5c: [der.toString('base64')],
  }));
  return {
    keys: [...x509, ...jwtKeys.map((key) => ({ use: 'jwt-svid', ...jwkOf(key) }))],
    spiffe_sequence: sequence,
    spiffe_refresh_hint: Math.max(1, Math.floor(refreshHint / 1000)),
  };
}
