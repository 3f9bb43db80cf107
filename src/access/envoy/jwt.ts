import { createPublicKey, type JsonWebKey } from 'node:crypto';
import { uniqueBy } from '../collections.js';
import type { Mesh, Place, Workload } from '../model/mesh.js';
import { sidecarOf } from '../model/selection.js';
import { type Chain, chainOf } from '../rules/chain.js';
import { isHeaderName, type JwtRule } from '../schemas/authentication.js';
import { extension, type Message } from './config.js';
import { CompileError } from './error.js';
import { JWT_FILTER, JWT_PAYLOAD } from './matchers.js';

/** Where keys are to be fetched: at `jwksUri`, or else by the issuer's discovery document. */
export interface KeySource extends Place {
  readonly id: string;
  readonly issuer?: string;
  readonly jwksUri?: string;
}

/** JSON Web Key Sets, by the `id` of their source. */
export type Keys = ReadonlyMap<string, string>;

type PlacedRule = JwtRule & KeySource;

function rulesOf({ jwt }: Chain): PlacedRule[] {
  return jwt.flatMap(({ resource, rules }) =>
    rules.map((rule, index) => {
      const id = rule.jwksUri ?? `issuer ${rule.issuer}`;
      return { ...rule, id, resource, path: ['spec', 'jwtRules', index] };
    }),
  );
}

export function keySourcesOf(mesh: Mesh, workload: Workload): KeySource[] {
  if (!sidecarOf(mesh, workload)?.ingress.some(({ protocol }) => protocol === 'http')) return [];
  const fetched = rulesOf(chainOf(mesh, workload, 'http')).filter(({ jwks }) => !jwks);
  return uniqueBy(fetched, ({ id }) => id);
}

/** The key set as Envoy is given it. Throws if it has no key that Envoy can use, for which Envoy would refuse it. */
export function usableKeySet(text: string): string {
  const parsed = JSON.parse(text);
  const keys: JsonWebKey[] = [parsed?.keys ?? parsed].flat();
  const usable = keys.filter(isUsable);
  if (usable.length === 0) throw new Error('it has no RSA, EC, Ed25519 or HMAC key');
  return JSON.stringify({ keys: usable });
}

function isUsable(key: JsonWebKey): boolean {
  try {
    if (key.kty === 'oct') return Boolean(key.k);
    createPublicKey({ key, format: 'jwk' });
    return key.kty === 'RSA' || ['P-256', 'P-384', 'P-521', 'Ed25519'].includes(key.crv ?? '');
  } catch {
    return false;
  }
}

/** As in Istio, a call may have no token, but any token that it has must be good. */
export function jwtFilter(chain: Chain, keys: Keys): Message[] {
  const providers = Object.fromEntries(rulesOf(chain).map((rule, index) => [`origins-${index}`, provider(rule, keys)]));
  const each = Object.keys(providers).map((name) => ({ provider_name: name }));
  if (each.length === 0) return [];
  const anyOf = (requirements: Message[]): Message => ({ requires_any: { requirements } });
  const optional = each.map((one) => anyOf([one, { allow_missing: {} }]));
  const requires = each.length === 1 ? optional[0] : anyOf([...each, { requires_all: { requirements: optional } }]);
  const rules = [{ match: { prefix: '' }, requires }];
  const fields = { providers, rules, bypass_cors_preflight: true };
  return [extension(JWT_FILTER, 'filters.http.jwt_authn.v3.JwtAuthentication', fields)];
}

function provider(rule: PlacedRule, keys: Keys): Message {
  const headers = [...rule.fromHeaders.map(({ name }) => name), rule.outputPayloadToHeader || 'none'];
  const prefixes = rule.fromHeaders.map(({ prefix }) => prefix).join();
  if (!headers.every(isHeaderName) || /[\0\r\n]/.test(prefixes))
    throw new CompileError(rule, 'names a header or a prefix that HTTP does not allow');
  return {
    issuer: rule.issuer,
    audiences: rule.audiences,
    local_jwks: { inline_string: keySetOf(rule, keys) },
    forward: rule.forwardOriginalToken,
    from_headers: rule.fromHeaders.map(({ name, prefix }) => ({ name, value_prefix: prefix })),
    from_params: rule.fromParams,
    from_cookies: rule.fromCookies,
    forward_payload_header: rule.outputPayloadToHeader,
    claim_to_headers: rule.outputClaimToHeaders.map(({ header, claim }) => ({
      header_name: header,
      claim_name: claim,
    })),
    payload_in_metadata: JWT_PAYLOAD,
    normalize_payload_in_metadata: { space_delimited_claims: ['scope', 'permission', ...rule.spaceDelimitedClaims] },
  };
}

function keySetOf(rule: PlacedRule, keys: Keys): string {
  const text = rule.jwks ?? keys.get(rule.id);
  if (text === undefined) throw new CompileError(rule, `needs the keys of ${rule.id}, which have not been fetched`);
  try {
    return usableKeySet(text);
  } catch (cause) {
    throw new CompileError(rule, 'has a key set that cannot be used', { cause });
  }
}
