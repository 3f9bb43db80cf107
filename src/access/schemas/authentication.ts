import { z } from 'zod';
import { nonEmptyText, selector } from './common.js';
import { attachment, checkAttachment } from './targets.js';

const mode = z.enum(['UNSET', 'DISABLE', 'PERMISSIVE', 'STRICT']);
const mutualTls = z.strictObject({ mode: mode.default('UNSET') });
export type MtlsMode = Exclude<z.output<typeof mode>, 'UNSET'>;

export const peerAuthentication = z
  .strictObject({
    selector: selector.optional(),
    mtls: mutualTls.prefault({}),
    portLevelMtls: z.record(z.string(), mutualTls).optional(),
  })
  .superRefine(({ selector, portLevelMtls }, context) => {
    if (!portLevelMtls) return;
    const refuse = (message: string, ...path: string[]): void =>
      context.addIssue({ code: 'custom', path: ['portLevelMtls', ...path], message });
    const ports = Object.keys(portLevelMtls);
    if (ports.length === 0) refuse('must name at least one port');
    if (Object.keys(selector?.matchLabels ?? {}).length === 0) refuse('needs a selector');
    for (const port of ports)
      if (!/^\d+$/.test(port) || Number(port) < 1 || Number(port) > 65535)
        refuse('must be a port from 1 to 65535', port);
  });

const keySet = z.union([z.object({ keys: z.array(z.object({ kty: z.string() })) }), z.object({ kty: z.string() })]);

function isKeySet(text: string): boolean {
  try {
    return keySet.safeParse(JSON.parse(text)).success;
  } catch {
    return false;
  }
}

const keysUrl = z.url({ protocol: /^https?$/, error: 'must be an http:// or https:// URL' }).optional();
export const isHeaderName = (text: string): boolean => /^[\w!#$%&'*+.^`|~-]+$/.test(text);
const headerName = z.string().refine(isHeaderName, 'must be a header name');
const names = z.array(nonEmptyText).default([]);

const jwtRule = z
  .strictObject({
    issuer: nonEmptyText.optional(),
    audiences: names,
    jwksUri: keysUrl,
    jwks_uri: keysUrl,
    jwks: z.string().refine(isKeySet, 'must be a JSON Web Key Set').optional(),
    fromHeaders: z.array(z.strictObject({ name: nonEmptyText, prefix: z.string().optional() })).default([]),
    fromParams: names,
    fromCookies: names,
    outputPayloadToHeader: z.string().optional(),
    outputClaimToHeaders: z.array(z.strictObject({ header: headerName, claim: nonEmptyText })).default([]),
    forwardOriginalToken: z.boolean().default(false),
    spaceDelimitedClaims: names,
    timeout: z.string().optional(),
  })
  .transform(({ jwks_uri, ...rule }) => ({ ...rule, jwksUri: rule.jwksUri ?? jwks_uri }))
  .refine(({ issuer, jwksUri }) => issuer || jwksUri, 'must have an issuer or a jwksUri')
  .refine(({ jwks, jwksUri }) => !jwks || !jwksUri, 'must not have both jwks and jwksUri');
export type JwtRule = z.output<typeof jwtRule>;

export const requestAuthentication = z
  .strictObject({ ...attachment, jwtRules: z.array(jwtRule).default([]) })
  .superRefine(checkAttachment);
