import { unique } from '../collections.js';
import type { AuthorizationPolicy, Mesh } from '../model/mesh.js';
import { termsOf } from '../model/policies.js';
import { authorizationPoliciesOf } from '../model/selection.js';
import { providerFault } from '../rules/providers.js';
import { callMeantBy } from '../survey/calls.js';
import { describePort, portsByWorkload } from '../survey/ports.js';
import { hasEnvoy, reachOf } from '../survey/reach.js';
import type { Check, Observation } from './check.js';

export const customProvider: Check = {
  code: 'custom-provider',
  title: "A CUSTOM policy's authorizer is not asked",
  *run(mesh) {
    for (const policy of mesh.authorizationPolicies.filter(({ action }) => action === 'CUSTOM')) {
      const fault = faultOf(mesh, policy);
      const [rule] = policy.rules;
      const place = { resource: policy.resource, path: ['spec', 'provider'] };
      if (fault)
        yield {
          ...fault,
          place,
          message: `${policy.resource.id} ${fault.message}`,
          call: () => rule && callMeantBy(mesh, policy, rule),
        };
    }
  },
};

function faultOf(mesh: Mesh, policy: AuthorizationPolicy): Omit<Observation, 'place'> | undefined {
  const { config, configSource } = mesh;
  const provider = config.extensionProviders.find(({ name }) => name === policy.provider);
  const unusable = providerFault(mesh, policy.provider);
  if (unusable) {
    const message = `names the provider ${policy.provider}, but ${unusable}, so Istio denies the requests that match`;
    return {
      severity: 'error',
      message,
      remedy: 'Correct the name, or its entry in `extensionProviders`.',
      related: [configSource],
    };
  }

  const proxies = reachOf(mesh, mesh.authorizationPolicies, policy).filter(({ workload }) => hasEnvoy(workload));
  for (const { workload, service } of proxies) {
    const other = authorizationPoliciesOf(mesh, workload, service).find(
      ({ action, provider }) => action === 'CUSTOM' && provider !== policy.provider,
    );
    if (!other) continue;
    return {
      severity: 'error',
      message: `and ${other.resource.id} give ${workload.id} two providers, ${policy.provider} and ${other.provider}, so Istio denies the requests that match either`,
      remedy:
        'Use one provider for a workload. If istiod has PILOT_ENABLE_MULTIPLE_CUSTOM_AUTHZ_PROVIDERS, waive this.',
      related: [other.resource],
    };
  }
  if (policy.dryRun)
    return {
      severity: 'error',
      message: 'is a dry run, which for CUSTOM Istio enforces as a DENY',
      remedy: 'Remove the annotation, or try the rules as AUDIT.',
    };

  const named = unique(
    policy.rules
      .flatMap(termsOf)
      .flatMap(({ key, negated, values }) => (key === 'destination.port' && !negated ? values : [])),
  );
  const ports = provider?.envoyExtAuthzHttp
    ? proxies.flatMap(({ workload }) => portsByWorkload(mesh).get(workload) ?? [])
    : [];
  const tcp = ports.find(({ port, protocol }) => protocol === 'tcp' && named.includes(String(port)));
  if (tcp)
    return {
      severity: 'error',
      message: `names ${describePort(tcp)}, which is TCP, where Istio skips an HTTP authorizer`,
      remedy: 'Use an `envoyExtAuthzGrpc` provider.',
    };
  if (configSource) return undefined;
  return {
    severity: 'info',
    message: `needs the provider ${policy.provider} in the mesh config, which is not in the input`,
    remedy: 'Add the mesh config to the input.',
  };
}
