import { addTo, memoize, memoizeIn, unique } from '../collections.js';
import { GATEWAY_NAME, indexSelectors, isEmpty } from './labels.js';
import type { Attached, AuthorizationPolicy, Mesh, Service, Sidecar, Unmodelled, Workload } from './mesh.js';

const bySelector = memoize((policies: readonly Attached[]) =>
  indexSelectors(policies.filter(({ targets }) => targets.length === 0)),
);

const byTarget = memoize((policies: readonly Attached[]) => {
  const index = new Map<string, Attached[]>();
  for (const policy of policies)
    for (const { kind, name } of policy.targets) addTo(index, `${kind}/${policy.namespace}/${name}`, policy);
  return index;
});

/** Those without targets that select a workload: the root namespace's first, then its own namespace's. */
export function selecting<T extends Attached>(
  mesh: Mesh,
  policies: readonly T[],
  { namespace, labels }: Workload,
): T[] {
  return unique([mesh.config.rootNamespace, namespace]).flatMap((each) => bySelector(policies)(each, labels)) as T[];
}

/** Those that a workload's proxy is given. A waypoint is given other ones for each `service` that it serves. */
export function attachedTo<T extends Attached>(
  mesh: Mesh,
  policies: readonly T[],
  workload: Workload,
  service?: Service,
): T[] {
  const isWaypoint = workload.dataplane === 'waypoint';
  const targets = [
    ...(isWaypoint ? [`GatewayClass/${mesh.config.rootNamespace}/istio-waypoint`] : []),
    ...(GATEWAY_NAME in workload.labels ? [`Gateway/${workload.namespace}/${workload.labels[GATEWAY_NAME]}`] : []),
    ...(isWaypoint && service && service.resource.kind !== 'Gateway' ? [service.resource.id] : []),
  ];
  const targeting = targets.flatMap((target) => byTarget(policies).get(target) ?? []) as T[];
  return unique([...(isWaypoint ? [] : selecting(mesh, policies, workload)), ...targeting]);
}

export function authorizationPoliciesOf(mesh: Mesh, workload: Workload, service?: Service): AuthorizationPolicy[] {
  const policies = attachedTo(mesh, mesh.authorizationPolicies, workload, service);
  const overridesRoles = policies.some(({ resource }) => resource.kind === 'AuthorizationPolicy');
  return overridesRoles ? policies.filter(({ fromRoles }) => !fromRoles) : policies;
}

/** The one Sidecar resource that counts: one that selects the workload, else its namespace's, else the root's. */
export const sidecarOf = memoizeIn((mesh: Mesh, workload: Workload): Sidecar | undefined => {
  if (workload.dataplane !== 'sidecar') return undefined;
  const candidates = selecting(mesh, mesh.sidecars, workload);
  const own = candidates.filter(({ namespace }) => namespace === workload.namespace);
  return (
    own.find(({ selector }) => !isEmpty(selector)) ?? own[0] ?? candidates.find(({ selector }) => isEmpty(selector))
  );
});

/** A WorkloadEntry to whose proxy nothing is redirected. Its Envoy has the config that `access compile` makes. */
export function isMachine(mesh: Mesh, workload: Workload): boolean {
  const { ingress = [], egress = [] } = (workload.isEntry && sidecarOf(mesh, workload)) || {};
  const listeners = [...ingress, ...egress.filter(({ port }) => port !== undefined)];
  return listeners.length > 0 && listeners.every(({ captureMode }) => captureMode === 'NONE');
}

const unmodelledNear = memoizeIn((mesh: Mesh, workload: Workload) => {
  const { dataplane, namespace } = workload;
  if (dataplane !== 'waypoint') return attachedTo(mesh, mesh.unmodelled, workload);
  const isNear = (each: Unmodelled): boolean =>
    each.namespace === namespace || each.namespace === mesh.config.rootNamespace;
  return mesh.unmodelled.filter((each) => isNear(each) && each.targets.length > 0);
});

/** What may change, in a way that is not modelled, the calls that a workload makes or takes. */
export function unmodelledOf(mesh: Mesh, workload: Workload, role: 'client' | 'server'): Unmodelled[] {
  const { dataplane } = workload;
  if (mesh.unmodelled.length === 0 || (dataplane === 'none' && role === 'client')) return [];
  return unmodelledNear(mesh, workload).filter(({ affects }) => {
    if (affects === 'everything') return true;
    if (affects === 'servers') return role === 'server' && dataplane !== 'none';
    if (dataplane === 'none' || dataplane === 'ambient') return false;
    if (affects === 'gateways') return dataplane === 'gateway';
    return (
      affects === 'proxies' || (dataplane !== 'gateway' && (affects === 'inbound proxies') === (role === 'server'))
    );
  });
}
