import { memoize, memoizeIn, unique } from '../collections.js';
import type { AuthorizationPolicy, Mesh, RequestAuthentication, Rule, Service, Workload } from '../model/mesh.js';
import { attachedTo, authorizationPoliciesOf, isMachine } from '../model/selection.js';
import type { Action } from '../schemas/authorization-policy.js';
import type { Condition } from './condition.js';
import { envoyRule } from './envoy.js';
import { providerFault } from './providers.js';
import { ownTrustDomains } from './trust-domains.js';
import { ztunnelRule } from './ztunnel.js';

/** Envoy's HTTP filters, Envoy's network filters, or ztunnel. */
export type Enforcer = 'http' | 'tcp' | 'ztunnel';

export interface PolicyRules {
  readonly policy: AuthorizationPolicy;
  /** A rule that the enforcer drops is here, and never holds. */
  readonly rules: readonly { readonly rule: Rule; readonly condition: Condition }[];
}

export interface CustomRules extends PolicyRules {
  /** Why Istio refuses the requests that match, instead of asking the provider. */
  readonly refusal?: 'dry run' | 'unusable provider' | 'several providers';
}

/** What a proxy does with a call once it has accepted the connection, in the order in which it does it. */
export interface Chain {
  readonly enforcer: Enforcer;
  readonly custom: readonly CustomRules[];
  readonly jwt: readonly RequestAuthentication[];
  readonly audit: readonly PolicyRules[];
  readonly deny: readonly PolicyRules[];
  /** With none, whatever is not denied is allowed. */
  readonly allow: readonly PolicyRules[];
  /** Policies that only report. */
  readonly dryRun: readonly PolicyRules[];
}

const treesOf = memoizeIn((mesh: Mesh, enforcer: Enforcer) => {
  const domains = ownTrustDomains(mesh.config);
  return memoize(
    (policy: AuthorizationPolicy): PolicyRules => ({
      policy,
      rules: policy.rules.map((rule) => ({
        rule,
        condition: enforcer === 'ztunnel' ? ztunnelRule(policy, rule) : envoyRule(policy, rule, enforcer, domains),
      })),
    }),
  );
});

export function rulesOf(mesh: Mesh, policy: AuthorizationPolicy, enforcer: Enforcer): PolicyRules {
  return treesOf(mesh, enforcer)(policy);
}

const chainsOf = memoizeIn((_mesh: Mesh, _workload: Workload) => new Map<string, Chain>());

/** The chain of a workload's proxy, or of a waypoint for one of the Services that it serves. */
export function chainOf(mesh: Mesh, workload: Workload, enforcer: Enforcer, service?: Service): Chain {
  const chains = chainsOf(mesh, workload);
  const key = service ? `${enforcer} ${service.resource.id}` : enforcer;
  const chain = chains.get(key) ?? buildChain(mesh, workload, enforcer, service);
  chains.set(key, chain);
  return chain;
}

function buildChain(mesh: Mesh, workload: Workload, enforcer: Enforcer, service?: Service): Chain {
  const policies = authorizationPoliciesOf(mesh, workload, service).map((policy) => rulesOf(mesh, policy, enforcer));
  const having = (action: Action): PolicyRules[] => policies.filter(({ policy }) => policy.action === action);
  const enforced = (action: Action): PolicyRules[] => having(action).filter(({ policy }) => !policy.dryRun);
  const [deny, allow] = [enforced('DENY'), enforced('ALLOW')];
  if (enforcer === 'ztunnel') return { enforcer, custom: [], jwt: [], audit: [], deny, allow, dryRun: [] };
  // Istio enforces a dry-run CUSTOM policy as a DENY. A machine only reports it, and logs a dry-run AUDIT as any other.
  const machine = isMachine(mesh, workload);
  return {
    enforcer,
    custom: customRules(mesh, machine ? enforced('CUSTOM') : having('CUSTOM'), enforcer),
    jwt: enforcer === 'http' ? attachedTo(mesh, mesh.requestAuthentications, workload, service) : [],
    audit: machine ? having('AUDIT') : enforced('AUDIT'),
    deny,
    allow,
    dryRun: [...(machine ? having('CUSTOM') : []), ...having('DENY'), ...having('ALLOW')].filter(
      ({ policy }) => policy.dryRun,
    ),
  };
}

function customRules(mesh: Mesh, policies: readonly PolicyRules[], enforcer: Enforcer): CustomRules[] {
  const hasSeveral = unique(policies.map(({ policy }) => policy.provider)).length > 1;
  return policies.flatMap((rules): CustomRules[] => {
    const { provider: name, dryRun } = rules.policy;
    const provider = mesh.config.extensionProviders.find((each) => each.name === name);
    if (hasSeveral || providerFault(mesh, name))
      return dryRun ? [] : [{ ...rules, refusal: hasSeveral ? 'several providers' : 'unusable provider' }];
    if (enforcer === 'tcp' && provider?.envoyExtAuthzHttp) return [];
    return [dryRun ? { ...rules, refusal: 'dry run' } : rules];
  });
}
