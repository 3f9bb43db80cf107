import type { Audit } from '../audit/log.js';
import type { RateLimit } from '../issuance/rate-limit.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import { MAX_AUDIENCES } from '../protocol/jwt-svid.js';
import { refusal } from '../protocol/reasons.js';
import { explain, Refusal } from '../runtime/errors.js';
import { type Clock, formatTime, SECOND, wholeSeconds } from '../runtime/time.js';
import type { Authenticator } from '../verifiers/authenticator.js';
import { unverifiedClaims } from '../verifiers/unverified-claims.js';
import type { Credentials } from '../verifiers/verifier.js';
import type { JwtKeys } from './keys.js';
import type { JwtRule } from './settings.js';

export interface MintRequest {
  readonly requestId: string;
  readonly credentials: Credentials;
  readonly audiences: readonly string[];
  /** Zero asks for as long as the rule allows. */
  readonly ttl: number;
}

export interface MintParts {
  readonly authenticator: Authenticator;
  readonly rateLimit: RateLimit;
  /** The first whose pattern matches an ID applies to it. */
  readonly rules: readonly JwtRule[];
  readonly issuer?: string;
  readonly serverId: SpiffeId;
  readonly keys: Pick<JwtKeys, 'sign'>;
  readonly audit: Audit;
  readonly clock: Clock;
  /** Is given `issued`, or a reason code. */
  count(result: string): void;
}

/** Gives a JWT-SVID for the caller's own ID. Throws only a `Refusal`. */
export type Mint = (request: MintRequest) => Promise<string>;

interface Facts {
  readonly requestId: string;
  readonly address: string;
  verifier?: string;
  principal?: string;
  id?: SpiffeId;
}

const MAX_CAUSE = 1000;

export function createMint(parts: MintParts): Mint {
  const { authenticator, rateLimit, rules, issuer, serverId, keys, audit, clock, count } = parts;

  /** Gives the lifetime. */
  function authorise(id: SpiffeId, { audiences, ttl }: MintRequest): number {
    if (id === serverId) throw refusal('identity_reserved', "that identity is the CA's own");
    if (audiences.length === 0 || audiences.length > MAX_AUDIENCES || audiences.includes(''))
      throw refusal('audience_invalid', `name from 1 to ${MAX_AUDIENCES} audiences, none of them empty`);
    const rule = rules.find((candidate) => candidate.id.match(id));
    const unlisted = audiences.find((audience) => !rule?.audiences.includes(audience));
    if (rule && unlisted === undefined) return Math.min(ttl || Infinity, rule.ttl);
    const audience = JSON.stringify(unlisted?.slice(0, 256));
    throw refusal('audience_denied', `jwt.rules does not give ${id} the audience ${audience}`);
  }

  /** The whole of a request. The authenticator refuses a caller that is revoked. */
  async function handle(request: MintRequest, facts: Facts): Promise<string> {
    const { id, verifier, principal } = await authenticator.authenticate(request.credentials);
    Object.assign(facts, { verifier, principal, id });
    rateLimit(id);
    const now = wholeSeconds(clock());
    const notAfter = wholeSeconds(now + authorise(id, request));
    const audiences = [...new Set(request.audiences)];
    const times = { iat: now / SECOND, exp: notAfter / SECOND };
    const { token, kid } = await keys.sign({ iss: issuer, sub: id, aud: audiences, ...times, jti: facts.requestId });
    audit.write({ audit: 'jwt-issued', ...facts, audiences, kid, notAfter: formatTime(notAfter) });
    count('issued');
    return token;
  }

  return (request) => {
    const { requestId, credentials } = request;
    const facts: Facts = { requestId, address: credentials.address };
    return handle(request, facts).catch((cause: unknown) => {
      const refused =
        cause instanceof Refusal ? cause : refusal('internal_error', 'the CA failed unexpectedly', { cause });
      const { reason, message } = refused;
      audit.refuse(facts.id ?? facts.address, reason, () => ({
        audit: 'jwt-refused',
        ...facts,
        reason,
        message,
        cause: refused.cause === undefined ? undefined : explain(refused.cause).slice(0, MAX_CAUSE),
        unverified: unverifiedClaims(credentials, undefined),
      }));
      count(reason);
      throw refused;
    });
  };
}
