import type { JWTPayload } from 'jose';
import { decodeProtectedHeader } from 'jose/decode/protected_header';
import { decodeJwt } from 'jose/jwt/decode';
import { jwtVerify } from 'jose/jwt/verify';
import { parseSpiffeId, type SpiffeId, trustDomainOf } from '../../pki/spiffe-id.js';
import { refusal } from '../../protocol/reasons.js';
import type { Clock } from '../../runtime/time.js';
import type { JwtBundles } from './bundles.js';

const ALGORITHMS = ['RS', 'PS', 'ES'].flatMap((family) => [256, 384, 512].map((bits) => family + bits));
const MAX_TOKEN_BYTES = 16 * 1024;

/** jose's own causes hold the claims. */
function invalid(error: unknown): never {
  throw refusal('token_invalid', `the token is not valid: ${error instanceof Error ? error.message : error}`);
}

/** Says which key to try. Nothing in it has been verified. */
async function claimedBy(token: string): Promise<{ id: SpiffeId; kid: string }> {
  if (token.length > MAX_TOKEN_BYTES) throw new Error(`it is longer than ${MAX_TOKEN_BYTES} bytes`);
  const [{ kid, typ = 'JWT' }, { sub }] = [decodeProtectedHeader(token), decodeJwt(token)];
  if (typ !== 'JWT' && typ !== 'JOSE') throw new Error('its typ is neither JWT nor JOSE');
  if (typeof kid !== 'string' || typeof sub !== 'string') throw new Error('it needs a kid and a sub');
  return { id: parseSpiffeId(sub), kid };
}

/** Verifies a JWT-SVID by the keys of its subject's trust domain alone. Throws a `Refusal` if it is not valid. */
export async function validateJwtSvid(
  { token, audience }: { readonly token: string; readonly audience: string },
  bundles: Pick<JwtBundles, 'find'>,
  clock: Clock,
): Promise<{ id: SpiffeId; claims: JWTPayload }> {
  const { id, kid } = await claimedBy(token).catch(invalid);
  const key = await bundles.find(trustDomainOf(id), kid);
  if (!key) return invalid(`its key is not in the bundle of ${trustDomainOf(id)}`);
  const options = { audience, algorithms: ALGORITHMS, requiredClaims: ['exp'], currentDate: new Date(clock()) };
  const { payload } = await jwtVerify(token, key.publicKey, options).catch(invalid);
  return { id, claims: payload };
}
