import type { Choices } from './choices.js';
import type { Topology, Workload } from './topology.js';

const GATEWAY_API = 'gateway.networking.k8s.io';

export function randomSelector(random: Choices, { labels: { app, version } }: Workload) {
  return { matchLabels: random.pick([{ app }, { app }, { app, version }, { version }]) };
}

function randomTargets(random: Choices, { rootNamespace, services, waypoints }: Topology) {
  const waypoint = random.pick(waypoints);
  const service = random.pick(
    services.filter(({ namespace }) => namespace === waypoint.namespace || random.chance(0.3)),
  );
  const toService = { namespace: service.namespace, reference: { group: '', kind: 'Service', name: service.name } };
  const toGateway = {
    namespace: waypoint.namespace,
    reference: { group: GATEWAY_API, kind: 'Gateway', name: waypoint.name },
  };
  const toClass = {
    namespace: rootNamespace,
    reference: { group: GATEWAY_API, kind: 'GatewayClass', name: 'istio-waypoint' },
  };
  const { namespace, reference } = random.pick([toService, toService, toService, toGateway, toGateway, toClass]);
  return { namespace, attachment: random.chance(0.2) ? { targetRef: reference } : { targetRefs: [reference] } };
}

/** Where an AuthorizationPolicy or a RequestAuthentication lives, and what it names. */
export function randomAttachment(random: Choices, topology: Topology): { namespace: string; attachment?: object } {
  if (topology.waypoints.length > 0 && random.chance(0.4)) return randomTargets(random, topology);
  const workload = random.pick(topology.workloads);
  const namespace = random.chance(0.08) ? topology.rootNamespace : workload.namespace;
  return { namespace, attachment: random.maybe(0.8, () => ({ selector: randomSelector(random, workload) })) };
}
