import { groupBy } from '../collections.js';
import { describeTerm } from '../evaluate/describe.js';
import type { AuthorizationPolicy, Term } from '../model/mesh.js';
import { isToken, termsOf } from '../model/policies.js';
import { callMeantBy } from '../survey/calls.js';
import type { Check } from './check.js';

export const negationsCancel: Check = {
  code: 'negations-cancel',
  title: 'Two negations are alternatives, so one of them always holds',
  *run(mesh) {
    for (const policy of mesh.authorizationPolicies)
      for (const alternatives of loneNegations(policy))
        for (const [first, second] of groupBy(alternatives, ({ key }) => key).values()) {
          if (!first || !second || !areDisjoint(first, second)) continue;
          const rule = policy.rules.find((each) => termsOf(each).includes(second));
          yield {
            severity: 'warning',
            place: { resource: policy.resource, path: second.path },
            message: `${policy.resource.id} matches on ${describeTerm(first)} or ${describeTerm(second)}, and every call meets one of those, so its ${policy.action} has no exception`,
            remedy: `Put the values in one ${first.field} list.`,
            call: () => rule && callMeantBy(mesh, policy, rule, second),
          };
        }
  },
};

/** Each set of alternatives (a policy's rules, a `from`, a `to`), as those of them that are one negation and no more. */
function loneNegations({ rules }: AuthorizationPolicy): Term[][] {
  const lone = (alternatives: readonly (readonly Term[])[]): Term[] =>
    alternatives.flatMap((terms) => (terms.length === 1 ? terms : [])).filter((term) => term.negated && !isToken(term));
  return [lone(rules.map(termsOf)), ...rules.flatMap(({ from, to }) => [lone(from), lone(to)])];
}

function areDisjoint(a: Term, b: Term): boolean {
  const isExact = !a.key.endsWith('.ip') && ![...a.values, ...b.values].some((value) => value.includes('*'));
  return isExact && !a.values.some((value) => b.values.includes(value));
}
