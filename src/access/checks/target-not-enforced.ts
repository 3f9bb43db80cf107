import { groupBy } from '../collections.js';
import { workloadsByNamespace } from '../evaluate/callers.js';
import { GATEWAY_NAME } from '../model/labels.js';
import type { Attached, Mesh, Service, Workload } from '../model/mesh.js';
import { waypointOf } from '../model/waypoints.js';
import { OUTSIDE } from '../model/workloads.js';
import { nearest } from '../nearest.js';
import type { TargetRef } from '../schemas/targets.js';
import { portsByWorkload } from '../survey/ports.js';
import type { Check, Observation } from './check.js';

type Fault = Omit<Observation, 'place'>;

export const targetNotEnforced: Check = {
  code: 'target-not-enforced',
  title: 'No waypoint or gateway enforces a policy that has targetRefs',
  *run(mesh) {
    const services = groupBy(mesh.services, ({ resource }) => resource.id);
    for (const policy of [...mesh.authorizationPolicies, ...mesh.requestAuthentications])
      for (const [index, target] of policy.targets.entries()) {
        // A Gateway is also the resource of the Service that Istio makes for it.
        const service =
          target.kind === 'Gateway'
            ? undefined
            : services.get(`${target.kind}/${policy.namespace}/${target.name}`)?.[0];
        const fault = service ? ofService(mesh, service) : ofOtherTarget(mesh, policy, target);
        if (!fault) continue;
        const place = { resource: policy.resource, path: ['spec', 'targetRefs', index] };
        yield {
          ...fault,
          place,
          message: `${policy.resource.id} targets the ${target.kind} ${target.name}, ${fault.message}`,
        };
      }
  },
};

function ofService(mesh: Mesh, service: Service): Fault | undefined {
  const use = waypointOf(mesh, service);
  if (use?.status === 'used') return undefined;
  const caller =
    workloadsByNamespace(mesh)
      .get(service.namespace)
      ?.find((each) => !service.workloads.includes(each)) ?? OUTSIDE;
  const [port] = service.ports;
  const shown = {
    related: [service.resource],
    call: () => port && { from: caller.id, to: `${service.id}:${port.number}` },
  };
  if (use?.status === 'refused')
    return {
      ...shown,
      severity: 'error',
      message: `which cannot use the waypoint ${use.name}: ${use.reason}`,
      remedy: 'Correct that, or use another waypoint.',
    };
  if (use) {
    // Waypoints are often made with istioctl and kept in no file. With others in the input, this one's name is suspect.
    const severity = mesh.workloads.some(({ dataplane }) => dataplane === 'waypoint') ? 'warning' : 'info';
    return {
      ...shown,
      severity,
      message: `whose waypoint ${use.name} is not in the input`,
      remedy: 'Create the waypoint, or add it to the input. Without it nothing enforces the policy.',
    };
  }
  return {
    ...shown,
    severity: mesh.namespaces.has(service.namespace) ? 'error' : 'info',
    message: 'which uses no waypoint, so nothing enforces the policy',
    remedy:
      'Add a waypoint and label the Service or its Namespace with istio.io/use-waypoint. For sidecars, use a selector instead.',
  };
}

function ofOtherTarget(mesh: Mesh, { namespace }: Attached, { kind, name }: TargetRef): Fault | undefined {
  if (kind === 'GatewayClass') {
    const { rootNamespace } = mesh.config;
    if (namespace === rootNamespace && name === 'istio-waypoint') return undefined;
    const severity = name !== 'istio-waypoint' || mesh.configSource ? 'error' : 'warning';
    return {
      severity,
      message: `but that works only for istio-waypoint, from the namespace ${rootNamespace}`,
      remedy: 'Move it there, or target a Gateway.',
    };
  }
  const workloads = workloadsByNamespace(mesh).get(namespace) ?? [];
  const gateway = kind === 'Gateway' ? workloads.find(({ labels }) => labels[GATEWAY_NAME] === name) : undefined;
  if (gateway) return gateway.dataplane === 'waypoint' ? ofWaypoint(mesh, gateway) : undefined;

  const others = mesh.resources.filter(
    (each) => each.kind === kind && (kind !== 'Gateway' || each.group !== 'networking.istio.io'),
  );
  const elsewhere = others.find((each) => each.name === name && each.namespace !== namespace);
  const neighbours = others.filter((each) => each.namespace === namespace).map((each) => each.name);
  const meant = nearest(name, neighbours);
  const hint = elsewhere
    ? `; there is one in ${elsewhere.namespace}`
    : meant && meant !== name
      ? `; did you mean ${meant}?`
      : '';
  return {
    severity: elsewhere || neighbours.length > 0 ? 'warning' : 'info',
    message: `but the input has no such ${kind} of Istio's in the namespace ${namespace}${hint}`,
    remedy: "Name a target in the policy's own namespace, or add the target to the input.",
  };
}

function ofWaypoint(mesh: Mesh, waypoint: Workload): Fault | undefined {
  const isUsed =
    portsByWorkload(mesh).get(waypoint)?.length ||
    mesh.workloads.some((each) => waypointOf(mesh, each)?.status === 'used');
  if (isUsed) return undefined;
  const isProven =
    mesh.namespaces.has(waypoint.namespace) && mesh.services.some(({ namespace }) => namespace === waypoint.namespace);
  return {
    severity: isProven ? 'error' : 'info',
    message: 'a waypoint that nothing in the input uses, so nothing enforces the policy',
    remedy: 'Label the Services or their Namespace with istio.io/use-waypoint.',
    related: [waypoint.resource],
  };
}
