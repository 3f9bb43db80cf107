import { addTo, memoizeIn, unique } from '../collections.js';
import type { Attached, AuthorizationPolicy, Mesh, Rule, Service, Term, Workload } from '../model/mesh.js';
import { termsOf } from '../model/policies.js';
import { attachedTo } from '../model/selection.js';
import { waypointOf } from '../model/waypoints.js';

/** A workload's proxy, or a waypoint as it serves one Service. */
export interface Proxy {
  readonly workload: Workload;
  readonly service?: Service;
}

const proxiesByPolicy = memoizeIn((mesh: Mesh, policies: readonly Attached[]) => {
  const served = mesh.services.flatMap((service): Proxy[] => {
    const use = waypointOf(mesh, service);
    return use?.status === 'used' ? [{ workload: use.waypoint, service }] : [];
  });
  const busy = new Set(served.map(({ workload }) => workload));
  const own = mesh.workloads.filter((workload) => !busy.has(workload)).map((workload): Proxy => ({ workload }));
  const proxies = new Map<Attached, Proxy[]>();
  for (const proxy of [...own, ...served])
    for (const policy of attachedTo(mesh, policies, proxy.workload, proxy.service)) addTo(proxies, policy, proxy);
  return proxies;
});

/** Whatever one of `policies` is attached to, including workloads that have no proxy to enforce it. */
export function reachOf<T extends Attached>(mesh: Mesh, policies: readonly T[], policy: T): readonly Proxy[] {
  return proxiesByPolicy(mesh, policies).get(policy) ?? [];
}

export function workloadsUnder<T extends Attached>(mesh: Mesh, policies: readonly T[], policy: T): Workload[] {
  return unique(reachOf(mesh, policies, policy).map(({ workload }) => workload));
}

export const hasEnvoy = ({ dataplane }: Workload): boolean => dataplane !== 'none' && dataplane !== 'ambient';

export interface WrittenRule {
  readonly policy: AuthorizationPolicy;
  readonly rule: Rule;
}

export interface WrittenValue extends WrittenRule {
  readonly term: Term;
  readonly value: string;
  /** The term with this value alone. */
  readonly single: Term;
}

export function* allRules({ authorizationPolicies }: Mesh): Generator<WrittenRule> {
  for (const policy of authorizationPolicies) for (const rule of policy.rules) yield { policy, rule };
}

export function* allValues(mesh: Mesh, wanted: (term: Term) => boolean): Generator<WrittenValue> {
  for (const { policy, rule } of allRules(mesh))
    for (const term of termsOf(rule).filter(wanted))
      for (const [index, value] of term.values.entries())
        yield { policy, rule, term, value, single: { ...term, values: [value], path: [...term.path, index] } };
}

/** Whether the callers that a term lists are those to let in: an ALLOW's own, or the exceptions of a DENY. */
export function admits({ action }: AuthorizationPolicy, { negated }: Term): boolean {
  return action === (negated ? 'DENY' : 'ALLOW');
}

/** A Gateway alone does not show that the workloads beside it are in the input. */
export const isApplication = ({ resource }: Workload): boolean => resource?.kind !== 'Gateway';
