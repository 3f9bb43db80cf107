import type { AuthorizationPolicy, Rule, Term } from '../model/mesh.js';
import { isHttpOnly, termsOf } from '../model/policies.js';
import { type Cidr, parseCidr } from './cidr.js';
import { ALWAYS, type Attribute, all, any, type Condition, fromTerm, match, NEVER } from './condition.js';
import { escapeRegex, glob, type Pattern } from './pattern.js';
import { expandPrincipal, expandTrustDomain } from './trust-domains.js';

const SCHEME = 'spiffe://';

/**
 * A rule as a sidecar, gateway or waypoint enforces it. On TCP, Istio errs towards refusing: it drops an ALLOW rule
 * that has an HTTP condition anywhere in it, and from other rules it drops only those conditions.
 */
export function envoyRule(
  policy: AuthorizationPolicy,
  rule: Rule,
  protocol: 'http' | 'tcp',
  trustDomains: readonly string[],
): Condition {
  if (protocol === 'tcp' && policy.action === 'ALLOW' && termsOf(rule).some(isHttpOnly)) return NEVER;
  const entry = (terms: readonly Term[]): Condition =>
    all(
      terms
        .filter((term) => protocol === 'http' || !isHttpOnly(term))
        .map((term) => fromTerm(term, envoyValues(term, policy.namespace, trustDomains))),
    );
  const anyEntry = (entries: Rule['from']): Condition => (entries.length === 0 ? ALWAYS : any(entries.map(entry)));
  return all([anyEntry(rule.from), anyEntry(rule.to), entry(rule.when)]);
}

/** The condition under which any of a term's values matches. */
export function envoyValues({ key, values }: Term, policyNamespace: string, domains: readonly string[]): Condition {
  const each = (attribute: string, patternOf: (value: string) => Pattern, list = values): Condition =>
    match(
      attribute as Attribute,
      list.map((value) => patternOf(value)),
    );
  switch (key) {
    case 'source.principal':
      return each(
        key,
        principal,
        values.flatMap((value) => expandPrincipal(value, domains)),
      );
    case 'source.namespace':
      return each('source.principal', (value) => ({ type: 'wildcard', parts: `*/ns/${value}/*`.split('*') }));
    case 'source.serviceAccount':
      return each('source.principal', (value) => serviceAccount(value, policyNamespace));
    case 'source.trustDomain':
      return each(
        'source.principal',
        trustDomain,
        values.flatMap((value) => expandTrustDomain(value, domains)),
      );
    case 'source.ip':
    case 'remote.ip':
    case 'destination.ip':
      return each(key, (value) => ({ type: 'cidr', ...(parseCidr(value) as Cidr) }));
    case 'destination.port':
      return each(key, (value) => ({ type: 'exact', value: String(Number(value)) }));
    case 'request.host':
      return each(key, (value) => header(value, true));
    case 'request.method':
      return each(key, header);
    case 'request.path':
      return each(key, (value) => (value.includes('{*') ? { type: 'template', value } : glob(value)));
    case 'request.auth.principal':
      return any(values.map(requestPrincipal));
    case 'request.auth.audiences':
      return each('request.auth.claims[aud]', glob);
    case 'request.auth.presenter':
      return each('request.auth.claims[azp]', glob);
  }
  return key.startsWith('request.headers') ? each(headerAttribute(key), header) : each(key, glob);
}

const PSEUDO_HEADERS = new Map<string, Attribute>([
  ['request.headers[host]', 'request.host'],
  ['request.headers[:authority]', 'request.host'],
  ['request.headers[:method]', 'request.method'],
]);

function headerAttribute(key: string): string {
  return PSEUDO_HEADERS.get(key.toLowerCase()) ?? key.toLowerCase();
}

function header(value: string, ignoreCase?: boolean): Pattern {
  return value === '*' ? { type: 'present' } : glob(value, ignoreCase);
}

export function principal(value: string): Pattern {
  if (value === '*') return { type: 'nonEmpty' };
  return value.startsWith('*') ? { type: 'wildcard', parts: [SCHEME, value.slice(1)] } : glob(SCHEME + value);
}

function serviceAccount(value: string, policyNamespace: string): Pattern {
  const [namespace = '', account = ''] = value.includes('/') ? value.split('/') : [policyNamespace, value];
  return {
    type: 'regex',
    value: `${SCHEME}.+/ns/${escapeRegex(namespace)}/(.+/|)sa/${escapeRegex(account)}(/.+)?`,
    like: `${SCHEME}*/ns/${namespace}/sa/${account}`,
  };
}

function trustDomain(value: string): Pattern {
  if (value === '*') return { type: 'prefix', value: SCHEME };
  if (!value.includes('*')) return { type: 'prefix', value: `${SCHEME}${value}/` };
  return {
    type: 'regex',
    value: `${SCHEME}${value.split('*').map(escapeRegex).join('[^/]*')}/.*`,
    like: `${SCHEME}${value}/*`,
  };
}

/** ISSUER/SUBJECT, split at the last slash. The one asterisk that counts goes to the side that it is on. */
function requestPrincipal(value: string): Condition {
  const slash = value.lastIndexOf('/');
  const [issuer, subject] = [value.slice(0, Math.max(slash, 0)), value.slice(slash + 1)];
  const exact = (text: string): Pattern => ({ type: 'exact', value: text });
  const both = (iss: Pattern, sub: Pattern): Condition =>
    all([match('request.auth.claims[iss]', [iss]), match('request.auth.claims[sub]', [sub])]);
  if (value.startsWith('*')) return slash < 0 ? both(glob('*'), glob(value)) : both(glob(issuer), exact(subject));
  if (!value.endsWith('*')) return slash < 0 ? both(exact(value), exact('')) : both(exact(issuer), exact(subject));
  if (slash < 0) return both(glob(value), glob('*'));
  return both(exact(issuer), subject === '*' ? glob('*') : { type: 'prefix', value: subject.slice(0, -1) });
}
