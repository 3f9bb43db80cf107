import { z } from 'zod';
import { KEY_TYPES } from '../pki/signer.js';
import { idPattern } from '../protocol/id-pattern.js';
import { secureOrigin } from '../runtime/http-text.js';
import { duration } from '../runtime/settings.js';
import { formatDuration, HOUR } from '../runtime/time.js';

/** Nothing takes a JWT-SVID back. A retired key also stays published for this long, whatever the rules say by then. */
export const LONGEST_TTL = HOUR;

const audience = z
  .string()
  .min(1)
  .max(2048)
  .refine((text) => !text.includes('*'), 'is compared exactly, so list each audience in place of *');

const rule = z.strictObject({
  id: idPattern,
  audiences: z.array(audience),
  ttl: duration()
    .refine((ttl) => ttl <= LONGEST_TTL, `must be at most ${formatDuration(LONGEST_TTL)}`)
    .prefault('5m'),
});

export const jwtSettings = z.strictObject({
  rules: z.array(rule).default([]),
  issuer: secureOrigin.optional(),
  keyType: z.enum(KEY_TYPES).default('P-256'),
  keyMaxAge: duration(HOUR).prefault('30d'),
});

export type JwtSettings = z.output<typeof jwtSettings>;
export type JwtRule = z.output<typeof rule>;

export const mintsJwts = ({ rules }: JwtSettings): boolean => rules.length > 0;

export function checkJwtRules(
  { trustDomain, jwt }: { readonly trustDomain: string; readonly jwt: JwtSettings },
  context: Pick<z.RefinementCtx, 'addIssue'>,
): void {
  for (const [index, { id }] of jwt.rules.entries()) {
    const message = `must be in trust domain ${trustDomain}`;
    if (id.trustDomain !== trustDomain)
      context.addIssue({ code: 'custom', path: ['jwt', 'rules', index, 'id'], message });
  }
}
