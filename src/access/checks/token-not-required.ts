import type { AuthorizationPolicy } from '../model/mesh.js';
import { isToken, termsOf } from '../model/policies.js';
import { authorizationPoliciesOf } from '../model/selection.js';
import { ALWAYS } from '../rules/condition.js';
import { callWhere, likelyCaller } from '../survey/calls.js';
import { portsByWorkload } from '../survey/ports.js';
import { hasEnvoy, reachOf } from '../survey/reach.js';
import type { Check } from './check.js';

const mayRequireToken = ({ action, rules, dryRun }: AuthorizationPolicy): boolean =>
  !dryRun && (action === 'CUSTOM' || (action !== 'AUDIT' && rules.flatMap(termsOf).some(isToken)));

export const tokenNotRequired: Check = {
  code: 'token-not-required',
  title: 'Tokens are verified, but nothing requires one',
  *run(mesh) {
    for (const policy of mesh.requestAuthentications) {
      const proxies = reachOf(mesh, mesh.requestAuthentications, policy).filter(({ workload }) => hasEnvoy(workload));
      const [first] = proxies;
      if (!first || policy.rules.length === 0) continue;
      const applying = proxies.flatMap(({ workload, service }) => authorizationPoliciesOf(mesh, workload, service));
      if (applying.some(mayRequireToken)) continue;
      const { resource } = policy;
      // The old Policy said in so many words that the token was optional.
      const isMeant = applying.length > 0 || resource.kind !== 'RequestAuthentication';
      yield {
        severity: isMeant ? 'info' : 'warning',
        place: { resource },
        message: `${resource.id} refuses bad tokens at ${first.workload.id}, but ${applying.length > 0 ? 'no rule there reads the token' : 'no AuthorizationPolicy applies there'}, so a request without one passes`,
        remedy:
          'Require `requestPrincipals: ["*"]` in an AuthorizationPolicy. If logging in is optional, waive this with the annotation `castellan/waive: token-not-required`.',
        call() {
          const port = portsByWorkload(mesh)
            .get(first.workload)
            ?.find(({ protocol }) => protocol !== 'tcp');
          return port && callWhere(likelyCaller(mesh, port), port, ALWAYS);
        },
      };
    }
  },
};
