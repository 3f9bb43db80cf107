import { matchesIn } from '../rules/condition.js';
import { envoyValues } from '../rules/envoy.js';
import { fits, type Pattern } from '../rules/pattern.js';
import { ownTrustDomains, trustedDomains } from '../rules/trust-domains.js';
import { ztunnelValues } from '../rules/ztunnel.js';
import { callMeantBy } from '../survey/calls.js';
import { allValues, workloadsUnder } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';
import { SCHEME } from './spiffe-prefix.js';

export const untrustedDomain: Check = {
  code: 'untrusted-domain',
  title: 'A principal, as it is enforced, is in a trust domain that no caller has',
  *run(mesh) {
    const { config, configSource } = mesh;
    const trusted = trustedDomains(config);
    for (const written of allValues(mesh, ({ key }) => key === 'source.principal' || key === 'source.trustDomain')) {
      const { policy, rule, term, single, value } = written;
      const isPrincipal = term.key === 'source.principal';
      // Other checks report a value that has no trust domain at all.
      if (SCHEME.test(value) || (isPrincipal && !/^[^/]+(\/|\*$)/.test(value))) continue;
      const canMatch = (aliases: readonly string[] | undefined): boolean => {
        const patterns = matchesIn(
          aliases ? envoyValues(single, policy.namespace, aliases) : ztunnelValues(single, policy.namespace),
        ).flatMap(({ patterns }) => patterns);
        return patterns.some((pattern) => trusted.some((domain) => reaches(pattern, `spiffe://${domain}/`)));
      };
      const onEnvoy = canMatch(ownTrustDomains(config));
      if (onEnvoy && (!isPrincipal || canMatch(undefined))) continue;
      const ambient = workloadsUnder(mesh, mesh.authorizationPolicies, policy).find(
        ({ dataplane }) => dataplane === 'ambient',
      );
      if (onEnvoy && !ambient) continue;
      const why = onEnvoy ? `, and ztunnel, which enforces it for ${ambient?.id}, rewrites no principal` : '';
      yield {
        severity: configSource ? 'warning' : 'info',
        place: placeOf(written),
        message: `${term.field} in ${policy.resource.id} has ${value}, but the mesh trusts only ${trusted.join(', ')}${configSource ? why : ' unless its config, which is not in the input, says otherwise'}`,
        remedy: `Write the trust domain ${config.trustDomain}, or use \`namespaces\` or \`serviceAccounts\`. Istio rewrites only whole principals, on sidecars and waypoints.`,
        related: [configSource],
        call: () => callMeantBy(mesh, policy, rule),
      };
    }
  },
};

/** Whether a pattern can fit some ID that starts with `start`. */
function reaches(pattern: Pattern, start: string): boolean {
  if (pattern.type === 'exact') return pattern.value.startsWith(start);
  if (pattern.type === 'prefix') return pattern.value.startsWith(start) || start.startsWith(pattern.value);
  return pattern.type !== 'regex' || fits(pattern, start);
}
