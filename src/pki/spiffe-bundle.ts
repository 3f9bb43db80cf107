import type { Certificate } from './certificate.js';

export interface SpiffeBundle {
  readonly keys: readonly object[];
  readonly spiffe_sequence: number;
  /** In seconds. */
  readonly spiffe_refresh_hint: number;
}

/** Roots as a SPIFFE bundle: a JWK Set with one `x509-svid` key for each (X509-SVID, section 6). */
export function toSpiffeBundle(roots: readonly Certificate[], sequence: number, refreshHint: number): SpiffeBundle {
  return {
    keys: roots.map(({ publicKey, der }) => ({
      use: 'x509-svid',
      ...publicKey.export({ format: 'jwk' }),
      x5c: [der.toString('base64')],
    })),
    spiffe_sequence: sequence,
    spiffe_refresh_hint: Math.max(1, Math.floor(refreshHint / 1000)),
  };
}
