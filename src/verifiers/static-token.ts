import { hash } from 'node:crypto';
import { z } from 'zod';
import { trustDomainOf } from '../pki/spiffe-id.js';
import { refusal } from '../protocol/reasons.js';
import { UsageError } from '../runtime/errors.js';
import { spiffeId } from '../runtime/settings.js';
import type { Caller, Verifier, VerifierContext } from './verifier.js';

const sha256 = z
  .string()
  .trim()
  .regex(/^[0-9a-fA-F]{64}$/, 'must be the SHA-256 digest of the token, as 64 hex digits')
  .toLowerCase();

export const staticTokenSettings = z.strictObject({
  type: z.literal('static-token'),
  tokens: z
    .array(z.strictObject({ id: spiffeId, sha256 }))
    .refine(
      (tokens) => new Set(tokens.map((token) => token.sha256)).size === tokens.length,
      'a digest is listed twice',
    ),
});

/** Long-lived bearer tokens, of which the configuration holds only digests. */
export function staticTokenVerifier(
  { tokens }: z.output<typeof staticTokenSettings>,
  { trustDomain }: Pick<VerifierContext, 'trustDomain'>,
): Verifier {
  const callers = new Map<string, Caller>();
  for (const { id, sha256: digest } of tokens) {
    if (trustDomainOf(id) !== trustDomain) {
      throw new UsageError(
        `the static token for ${id} is outside trust domain ${trustDomain}; correct the ID or trustDomain`,
      );
    }
    callers.set(digest, { id, principal: `static-token:${digest.slice(0, 8)}`, attributes: {} });
  }
  // The look-up is by digest, so its timing says nothing about a token.
  const find = (token: string): Caller | undefined => callers.get(hash('sha256', token));
  return {
    type: 'static-token',
    async verify({ token }) {
      if (!token) return undefined;
      const caller = find(token);
      if (caller || !find(`${token}\n`)) return caller;
      throw refusal(
        'digest_mistaken',
        "this token's digest was taken with a line break after it; make it again with `printf %s TOKEN | sha256sum`",
      );
    },
  };
}
