import { decodeJwt, decodeProtectedHeader, errors, type JWTPayload, type JWTVerifyOptions, jwtVerify } from 'jose';
import { KEY_ID_PREFIX } from '../protocol/jwt-svid.js';
import { refusal } from '../protocol/reasons.js';
import type { Context } from '../runtime/context.js';
import { explain, Refusal } from '../runtime/errors.js';
import { type KeySet, keySet } from './jwks.js';

export interface JwtIssuer {
  readonly issuer: string;
  readonly audiences: readonly string[];
  /** Gives the issuer's JWK Set. */
  download(): Promise<string>;
}

export interface JwtReader extends Pick<KeySet, 'check'> {
  /** The verified claims, or undefined if this is not a JWT that names the issuer. */
  read(token: string | undefined): Promise<JWTPayload | undefined>;
}

const ALGORITHMS = [...['RS', 'PS', 'ES'].flatMap((family) => [256, 384, 512].map((bits) => family + bits)), 'EdDSA'];
const SKEW_SECONDS = 60;

export function jwtReader({ issuer, audiences, download }: JwtIssuer, context: Context): JwtReader {
  const { keyFor, check } = keySet(issuer, download, context);

  async function verify(token: string): Promise<JWTPayload> {
    const options: JWTVerifyOptions = {
      issuer,
      audience: [...audiences],
      algorithms: ALGORITHMS,
      requiredClaims: ['exp', 'sub'],
      clockTolerance: SKEW_SECONDS,
      currentDate: new Date(context.clock()),
    };
    try {
      return (await jwtVerify(token, keyFor, options)).payload;
    } catch (error) {
      // A token without a key ID may be from any of the keys.
      if (!(error instanceof errors.JWKSMultipleMatchingKeys)) throw error;
      for await (const key of error) {
        try {
          return (await jwtVerify(token, key, options)).payload;
        } catch (failure) {
          if (!(failure instanceof errors.JWSSignatureVerificationFailed)) throw failure;
        }
      }
      throw new errors.JWSSignatureVerificationFailed();
    }
  }

  function refusalOf(error: unknown): Refusal {
    if (error instanceof Refusal) return error;
    if (error instanceof errors.JWTExpired) return refusal('token_expired', 'the token has expired');
    if (error instanceof errors.JWTClaimValidationFailed && error.claim === 'aud') {
      const cause = `expected one of ${JSON.stringify(audiences)}, received ${JSON.stringify(error.payload.aud)}`;
      return refusal('audience_mismatch', 'the token is meant for another audience', { cause });
    }
    // jose's own cause holds the claims.
    const cause = error instanceof errors.JOSEError ? error.message : explain(error);
    return refusal('token_invalid', 'the token is not valid', { cause });
  }

  return {
    check,
    async read(token) {
      if (token === undefined || claimedIssuer(token) !== issuer) return undefined;
      if (isOwnJwtSvid(token, context.trustDomain))
        throw refusal('token_not_exchangeable', 'a JWT-SVID of this trust domain is not a credential at its CA');
      return verify(token).catch((error: unknown) => {
        throw refusalOf(error);
      });
    },
  };
}

function claimedIssuer(token: string): string | undefined {
  try {
    return decodeJwt(token).iss;
  } catch {
    return undefined;
  }
}

/** Whoever is shown one could otherwise trade it for a certificate, or for a token with another audience or a later expiry. */
function isOwnJwtSvid(token: string, trustDomain: string): boolean {
  try {
    const [{ kid }, { sub }] = [decodeProtectedHeader(token), decodeJwt(token)];
    return Boolean(kid?.startsWith(KEY_ID_PREFIX) && sub?.startsWith(`spiffe://${trustDomain}/`));
  } catch {
    return false;
  }
}
