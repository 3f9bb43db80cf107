import { describeRule, describeTerm } from '../evaluate/describe.js';
import { knowing, reduce } from '../evaluate/reduce.js';
import type { Term } from '../model/mesh.js';
import { isToken } from '../model/policies.js';
import { type Condition, fromTerm, NEVER } from '../rules/condition.js';
import { envoyValues } from '../rules/envoy.js';
import { ownTrustDomains } from '../rules/trust-domains.js';
import { callMeantBy } from '../survey/calls.js';
import { allRules } from '../survey/reach.js';
import type { Check } from './check.js';

export const contradictoryRule: Check = {
  code: 'contradictory-rule',
  title: 'Two conditions that must both hold never do',
  *run(mesh) {
    for (const { policy, rule } of allRules(mesh)) {
      const valuesOf = (term: Term): Condition => envoyValues(term, policy.namespace, ownTrustDomains(mesh.config));
      // A claim can be a list, which may meet conditions that no one value does.
      const entries = [...rule.from, ...rule.to, []].map((entry) =>
        [...entry, ...rule.when].filter((term) => !isToken(term)),
      );
      for (const terms of entries.filter(({ length }) => length > 1))
        for (const term of terms.filter(({ negated }) => !negated)) {
          const other = terms.find((each) => each !== term && excludes(each, term, valuesOf));
          if (!other) continue;
          yield {
            severity: 'error',
            place: { resource: policy.resource, path: terms[0]?.path },
            message: `${describeRule(policy, rule)} needs both ${describeTerm(term)} and ${describeTerm(other)}, which no call has`,
            remedy: 'The fields of one entry must all hold. For either to be enough, give each an entry of its own.',
            call: () => callMeantBy(mesh, policy, rule, other),
          };
          break;
        }
    }
  },
};

/** Whether `other` refuses every value that `term` lists. */
function excludes(other: Term, term: Term, valuesOf: (term: Term) => Condition): boolean {
  if (other.key === term.key && other.negated && term.values.every((value) => other.values.includes(value)))
    return true;
  const listed = valuesOf(term);
  if (listed.type !== 'match') return false;
  const condition = fromTerm(other, valuesOf(other));
  return listed.patterns.every(
    (pattern) =>
      pattern.type === 'exact' && reduce(condition, knowing({ [listed.attribute]: [pattern.value] })) === NEVER,
  );
}
