import { z } from 'zod';
import { boundHeaders, GET_CALLER_IDENTITY } from '../protocol/aws-tokens.js';
import { orUnavailable, refusal } from '../protocol/reasons.js';
import type { Refusal } from '../runtime/errors.js';
import { requestText } from '../runtime/http-text.js';
import { MINUTE, SECOND } from '../runtime/time.js';

const SIGNING = ['Algorithm', 'Credential', 'Date', 'Expires', 'Signature', 'SignedHeaders'].map(
  (name) => `X-Amz-${name}`,
);
const REQUIRED = [...Object.keys(GET_CALLER_IDENTITY), ...SIGNING];
const ALLOWED = [...REQUIRED, 'X-Amz-Security-Token'];
const SIGNED_HEADERS = ['host', ...Object.keys(boundHeaders('', ''))].join(';');
const LONGEST = 15 * MINUTE;
const SKEW = 5 * MINUTE;

const invalid = (cause: string): Refusal =>
  refusal('token_invalid', 'the signed AWS request is not valid here', { cause });

/**
 * The URL to call for a caller's presigned GetCallerIdentity. It is made anew from one of `endpoints` and the known
 * parameters, so a caller can have nothing else asked, of nobody else. No error quotes the query, which is a secret.
 */
export function validatePresigned(text: string, endpoints: readonly string[], now: number): URL {
  const endpoint = endpoints.find((origin) => text.startsWith(`${origin}/?`));
  if (endpoint === undefined) throw invalid(`it is not for ${endpoints.join(' or ')}`);
  const query = new URL(text).searchParams;
  const names = [...query.keys()];
  if (new Set(names).size < names.length || names.some((name) => !ALLOWED.includes(name))) {
    throw invalid('a parameter is unknown or repeated');
  }
  if (!REQUIRED.every((name) => query.has(name))) throw invalid('a parameter is missing');
  if (Object.entries(GET_CALLER_IDENTITY).some(([name, value]) => query.get(name) !== value)) {
    throw invalid('it is not GetCallerIdentity');
  }
  if (query.get('X-Amz-SignedHeaders') !== SIGNED_HEADERS) throw invalid(`it must sign the headers ${SIGNED_HEADERS}`);

  const date = /^(\d{4})(\d\d)(\d\d)T(\d\d)(\d\d)(\d\d)Z$/.exec(query.get('X-Amz-Date') ?? '');
  const signedAt = date ? Date.parse(`${date.slice(1, 4).join('-')}T${date.slice(4).join(':')}Z`) : Number.NaN;
  const lifetime = Number(query.get('X-Amz-Expires')) * SECOND;
  if (!(signedAt <= now + SKEW)) throw invalid('its date is unreadable or in the future');
  if (!(lifetime >= 0 && lifetime <= LONGEST)) throw invalid('it must expire within 15 minutes');
  // STS itself pays no heed to X-Amz-Expires.
  if (now > signedAt + lifetime) throw refusal('token_expired', 'the signed AWS request has expired');
  return new URL(`/?${query}`, endpoint);
}

const answer = z.object({
  GetCallerIdentityResponse: z.object({ GetCallerIdentityResult: z.object({ Arn: z.string(), UserId: z.string() }) }),
});

/** Asks STS who signed `url` together with `headers`. */
export function askSts(url: URL, headers: Record<string, string>): Promise<{ Arn: string; UserId: string }> {
  return orUnavailable('sts_unavailable', 'AWS STS cannot be asked just now', async () => {
    const { status, body } = await requestText(url, { headers: { ...headers, accept: 'application/json' } });
    if (status === 200) return answer.parse(JSON.parse(body)).GetCallerIdentityResponse.GetCallerIdentityResult;
    // Only the code is kept, since the message may quote the request.
    const code = /(?:"Code" *: *"|<Code>)(\w{1,64})/.exec(body)?.[1];
    const summary = `${url.host} answered with status ${status} (${code ?? 'no code'})`;
    // An answer with no code is a proxy's or a firewall's, and says nothing of the caller.
    if (code && [400, 401, 403].includes(status) && !code.includes('Throttling')) throw invalid(summary);
    throw new Error(summary);
  });
}
