import { uniqueBy } from '../collections.js';
import {
  ALWAYS,
  type Attribute,
  all,
  any,
  type Condition,
  isSettled,
  matchesIn,
  NEVER,
  not,
} from '../rules/condition.js';
import { NO_TOKEN } from './authorize.js';
import { examplesOf } from './examples.js';
import { reduce } from './reduce.js';
import { isClaim, namesIn, type Request } from './request.js';

export type Witness = ReadonlyMap<Attribute, readonly string[]>;

/** The question is NP-complete, so the search is bounded. Rules that people write take a few dozen steps. */
const MAX_STEPS = 5000;

/** Looks for values under which a condition holds. */
export function satisfy(condition: Condition): Witness | 'none' | 'gave up' {
  let steps = 0;
  function search(left: Condition): Map<Attribute, readonly string[]> | undefined {
    if (left === ALWAYS) return new Map();
    const matches = matchesIn(left);
    const attribute = matches[0]?.attribute;
    if (!attribute) return undefined;
    const patterns = matches.flatMap((each) => (each.attribute === attribute ? each.patterns : []));
    for (const values of examplesOf(
      attribute,
      uniqueBy(patterns, (pattern) => JSON.stringify(pattern)),
    )) {
      if (++steps > MAX_STEPS) return undefined;
      const found = search(reduce(left, (asked) => (asked === attribute ? values : undefined)));
      if (found) return found.set(attribute, values);
    }
    return undefined;
  }
  if (condition === NEVER) return 'none';
  return search(condition) ?? (steps > MAX_STEPS ? 'gave up' : 'none');
}

/** `NEVER` or `ALWAYS` for a condition that only looks open, as when a DENY and an ALLOW name the same method. */
export function settle(condition: Condition): Condition {
  // The search can miss a path that two templates share.
  const hasTemplate = matchesIn(condition).some(({ patterns }) => patterns.some(({ type }) => type === 'template'));
  if (isSettled(condition) || hasTemplate) return condition;
  if (satisfy(condition) === 'none') return NEVER;
  return satisfy(not(condition)) === 'none' ? ALWAYS : condition;
}

export function readsToken(condition: Condition): boolean {
  return matchesIn(condition).some(({ attribute }) => isClaim(attribute));
}

/** A condition on claims, made to hold only where there is no token or one that the proxy accepts. */
export function withValidToken(condition: Condition, validToken: Condition | undefined): Condition {
  const withoutToken = reduce(condition, (attribute) => (isClaim(attribute) ? [] : undefined));
  return validToken ? any([all([NO_TOKEN, withoutToken]), all([validToken, condition])]) : withoutToken;
}

/** The request that a witness describes, as far as a caller can choose it. */
export function requestOf(witness: Witness): Request {
  const one = (attribute: Attribute): string | undefined => witness.get(attribute)?.[0];
  const headers = [...witness].filter(([attribute]) => attribute.startsWith('request.headers'));
  const given = [
    ...headers.flatMap(([attribute, [value]]) => (value === undefined ? [] : [[namesIn(attribute)[0], value]])),
    ...(witness.has('request.host') ? [['host', one('request.host')]] : []),
  ];
  const request: Request = {
    protocol: one('connection.protocol') as Request['protocol'],
    method: one('request.method'),
    path: one('request.path'),
    headers: given.length > 0 ? Object.fromEntries(given) : undefined,
    onlyHeaders: headers.some(([, values]) => values.length === 0) || undefined,
    claims: one('request.auth.claims[iss]') === undefined ? undefined : claimsOf(witness),
    sourceIp: one('source.ip'),
    remoteIp: one('remote.ip'),
    sni: one('connection.sni'),
  };
  return Object.fromEntries(Object.entries(request).filter(([, value]) => value !== undefined));
}

function claimsOf(witness: Witness): Record<string, unknown> {
  const claims = [...witness].filter(([attribute]) => isClaim(attribute));
  return nestClaims(
    claims.flatMap(([attribute, values]) => values.map((value) => [namesIn(attribute), value] as const)),
  );
}

/** Claims from their paths and values. A path that is given twice makes a list. */
export function nestClaims(
  claims: readonly (readonly [path: readonly string[], value: string])[],
): Record<string, unknown> {
  const names = [...new Set(claims.map(([[name = '']]) => name))];
  return Object.fromEntries(
    names.map((name) => {
      const own = claims.filter(([[first]]) => first === name);
      const nested = own.filter(([path]) => path.length > 1).map(([path, value]) => [path.slice(1), value] as const);
      const values = own.map(([, value]) => value);
      return [name, nested.length > 0 ? nestClaims(nested) : values.length === 1 ? values[0] : values];
    }),
  );
}
