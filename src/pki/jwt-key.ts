import { createPublicKey, type JsonWebKey, type KeyObject } from 'node:crypto';
import { describeKey, ecdsaToRaw, type Signer } from './signer.js';

/** A public key that verifies JWT-SVIDs. */
export interface JwtKey {
  readonly kid: string;
  readonly publicKey: KeyObject;
}

/** The JWS algorithm of what a `Signer` with this key makes (RFC 7518, 3.1). */
export function algorithmOf(publicKey: KeyObject): string {
  return publicKey.asymmetricKeyType === 'rsa' ? 'RS256' : `ES${describeKey(publicKey).slice('P-'.length)}`;
}

export const jwkOf = ({ kid, publicKey }: JwtKey): JsonWebKey => ({ kid, ...publicKey.export({ format: 'jwk' }) });

/** Passes over entries that could verify no JWT-SVID (JWT-SVID, 2.1 and 6.1). */
export function jwtKeysIn(jwks: readonly JsonWebKey[]): JwtKey[] {
  return jwks.flatMap((jwk) => {
    const { kid, kty } = jwk;
    if (typeof kid !== 'string' || kid === '' || (kty !== 'EC' && kty !== 'RSA')) return [];
    try {
      const publicKey = createPublicKey({ key: jwk, format: 'jwk' });
      return kty === 'RSA' || describeKey(publicKey).startsWith('P-') ? { kid, publicKey } : [];
    } catch {
      return [];
    }
  });
}

/** A compact JWS, with only the headers that a JWT-SVID may have. JWT libraries cannot sign through a key store. */
export async function signJwt(claims: object, kid: string, signer: Signer): Promise<string> {
  const alg = algorithmOf(signer.publicKey);
  const encoded = (part: object): string => Buffer.from(JSON.stringify(part)).toString('base64url');
  const input = `${encoded({ alg, kid, typ: 'JWT' })}.${encoded(claims)}`;
  const signed = await signer.sign(Buffer.from(input));
  const signature = alg === 'RS256' ? signed : ecdsaToRaw(signed, Number(alg.slice('ES'.length)) / 8);
  return `${input}.${signature.toString('base64url')}`;
}
