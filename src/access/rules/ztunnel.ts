import type { AuthorizationPolicy, Rule, Term } from '../model/mesh.js';
import { isHttpOnly, termsOf } from '../model/policies.js';
import { ALWAYS, all, any, type Condition, fromTerm, match, NEVER } from './condition.js';
import { envoyValues, principal } from './envoy.js';
import { glob } from './pattern.js';

const WHEN_KEYS = ['source.ip', 'source.namespace', 'source.principal', 'destination.ip', 'destination.port'];

/** The terms of a rule that istiod knows ztunnel cannot enforce. */
export function beyondZtunnel(rule: Rule): Term[] {
  const isBeyond = (term: Term): boolean =>
    rule.when.includes(term) ? !WHEN_KEYS.includes(term.key) : isHttpOnly(term) || term.key === 'remote.ip';
  return termsOf(rule).filter(isBeyond);
}

/**
 * A rule as ztunnel enforces it. An ALLOW rule that it cannot wholly enforce is dropped. A DENY rule loses those
 * terms, but an entry that has none left matches nothing, where a sidecar's would match everything.
 */
export function ztunnelRule(policy: AuthorizationPolicy, rule: Rule): Condition {
  const beyond = beyondZtunnel(rule);
  if (policy.action === 'ALLOW' && beyond.length > 0) return NEVER;
  function entry(terms: readonly Term[]): Condition {
    // istiod forgets trustDomains without a word.
    const kept = terms.filter((term) => !beyond.includes(term) && term.key !== 'source.trustDomain');
    return kept.length === 0 ? NEVER : all(kept.map((term) => fromTerm(term, ztunnelValues(term, policy.namespace))));
  }
  const anyEntry = (entries: Rule['from']): Condition => (entries.length === 0 ? ALWAYS : any(entries.map(entry)));
  return all([anyEntry(rule.from), anyEntry(rule.to), ...rule.when.map((term) => entry([term]))]);
}

/** Principals are not rewritten for trust domain aliases, and a namespace is an ordinary glob. */
export function ztunnelValues(term: Term, policyNamespace: string): Condition {
  const { key, values } = term;
  if (key === 'source.principal') return match(key, values.map(principal));
  if (key === 'source.namespace')
    return match(
      key,
      values.map((value) => glob(value)),
    );
  return envoyValues(term, policyNamespace, []);
}
