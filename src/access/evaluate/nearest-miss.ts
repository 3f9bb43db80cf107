import type { AuthorizationPolicy, Rule, Term } from '../model/mesh.js';
import { isIdentity, isToken } from '../model/policies.js';
import type { Chain } from '../rules/chain.js';
import { describeRule, describeTerm, failingTerms } from './describe.js';
import type { Step } from './outcome.js';
import type { Facts } from './reduce.js';

/** The ALLOW rule that a refused call comes closest to, or would with the caller's identity, and what it lacks. */
export function nearestMiss(chain: Chain, facts: Facts, ifIdentified: Facts): Step | undefined {
  const misses = chain.allow.flatMap(({ policy, rules }) =>
    rules.map(({ rule, condition }) => ({
      policy,
      rule,
      terms: failingTerms(condition, facts),
      remaining: failingTerms(condition, ifIdentified),
    })),
  );
  // A rule that admits this caller for other requests is nearer than one that admits another caller.
  const distance = (terms?: Term[]): number =>
    terms?.reduce((sum, term) => sum + (isIdentity(term) ? 1.5 : 1), 0) ?? Number.MAX_VALUE;
  const [nearest] = misses.sort((a, b) => distance(a.remaining) - distance(b.remaining));
  if (!nearest) return undefined;
  const { policy, rule, terms } = nearest;
  const place = { resource: policy.resource, path: terms?.[0]?.path ?? rule.path };
  return {
    stage: 'allow',
    text: `The nearest miss is ${lacking(policy, rule, terms, chain, facts)}.`,
    place,
    nearestMiss: true,
  };
}

function lacking(
  policy: AuthorizationPolicy,
  rule: Rule,
  terms: Term[] | undefined,
  chain: Chain,
  facts: Facts,
): string {
  const name = describeRule(policy, rule);
  if (!terms)
    return `${name}, which ${chain.enforcer === 'tcp' ? 'is dropped on TCP, since it has HTTP conditions' : 'ztunnel cannot enforce'}`;
  const hints = [
    terms.some(isIdentity) && facts('source.principal')?.length === 0 && 'the connection carries no identity',
    terms.some(isToken) && chain.jwt.length === 0 && 'no RequestAuthentication verifies tokens here',
    terms.some(isToken) &&
      chain.jwt.length > 0 &&
      facts('request.auth.claims[iss]')?.length === 0 &&
      'the call has no token',
  ];
  return [`${name}, which wants ${terms.map(describeTerm).join(' and ')}`, ...hints.filter(Boolean)].join('; ');
}
