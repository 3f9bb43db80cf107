import { type Condition, matchesIn } from '../rules/condition.js';
import { envoyValues } from '../rules/envoy.js';
import type { Pattern } from '../rules/pattern.js';
import { ownTrustDomains } from '../rules/trust-domains.js';
import { ztunnelValues } from '../rules/ztunnel.js';
import { callMeantBy } from '../survey/calls.js';
import { allValues, workloadsUnder } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

const REMEDIES: Record<string, string> = {
  'request.path': 'Use {*} for one segment or {**} for several, or list the paths.',
  'request.host': 'Spell out each port, as in *.example.com:443.',
  'source.principal': 'Use `namespaces` or `serviceAccounts`, or list the principals.',
};

export const literalAsterisk: Check = {
  code: 'literal-asterisk',
  title: 'An asterisk is taken literally',
  *run(mesh) {
    // An Accept header really has asterisks in it.
    for (const written of allValues(mesh, ({ key }) => !/^request\.headers\[accept/i.test(key))) {
      const { policy, rule, term, single, value } = written;
      if (!value.includes('*')) continue;
      const onZtunnel =
        term.key === 'source.namespace' &&
        hasLiteral(ztunnelValues(single, policy.namespace)) &&
        workloadsUnder(mesh, mesh.authorizationPolicies, policy).some(({ dataplane }) => dataplane === 'ambient');
      if (!onZtunnel && !hasLiteral(envoyValues(single, policy.namespace, ownTrustDomains(mesh.config)))) continue;
      yield {
        severity: 'error',
        place: placeOf(written),
        message: `${term.field} in ${policy.resource.id} has ${value}, but ${onZtunnel ? 'for ztunnel ' : ''}only one asterisk counts, at the start or else at the end, and any other must be matched as it is`,
        remedy: REMEDIES[term.key] ?? 'List the values.',
        call() {
          const call = callMeantBy(mesh, policy, rule, term);
          return call && term.key === 'request.path'
            ? { ...call, path: value.replace(/^\*/, '/*').replace(/\*+/g, 'x') }
            : call;
        },
      };
    }
  },
};

function hasLiteral(condition: Condition): boolean {
  const textOf = (pattern: Pattern): string => {
    if (pattern.type === 'wildcard') return pattern.parts.join('');
    return pattern.type === 'exact' || pattern.type === 'prefix' || pattern.type === 'suffix' ? pattern.value : '';
  };
  return matchesIn(condition).some(({ patterns }) => patterns.every((pattern) => textOf(pattern).includes('*')));
}
