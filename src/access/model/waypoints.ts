import { memoize } from '../collections.js';
import * as kubernetes from '../schemas/kubernetes.js';
import { GATEWAY_API } from './gateways.js';
import { GATEWAY_NAME, selectsNamespace } from './labels.js';
import type { Mesh, Service, Workload } from './mesh.js';

/** The waypoint that a Service or workload asks for, and whether it gets it. */
export type WaypointUse =
  | { readonly name: string; readonly status: 'used'; readonly waypoint: Workload }
  | { readonly name: string; readonly status: 'missing' }
  | { readonly name: string; readonly status: 'refused'; readonly reason: string };

const waypoints = memoize(({ workloads, resources }: Mesh) => {
  const gateways = new Map(resources.filter(({ group }) => group === GATEWAY_API).map((each) => [each.id, each]));
  const named = workloads
    .filter(({ dataplane }) => dataplane === 'waypoint')
    .map((waypoint) => {
      const name = `${waypoint.namespace}/${waypoint.labels[GATEWAY_NAME]}`;
      const gateway = gateways.get(`Gateway/${name}`);
      const listeners = kubernetes.gateway.safeParse(gateway?.value).data?.spec.listeners ?? [];
      const serves = (gateway ?? waypoint).labels['istio.io/waypoint-for'] ?? 'service';
      return [
        name,
        { waypoint, serves, admits: listeners.map(({ allowedRoutes }) => allowedRoutes.namespaces) },
      ] as const;
    });
  return new Map(named);
});

export function waypointOf(mesh: Mesh, user: Service | Workload): WaypointUse | undefined {
  const traffic = 'host' in user ? 'service' : 'workload';
  const own = 'host' in user ? user.resource.labels : user.labels;
  const ofNamespace = mesh.namespaces.get(user.namespace)?.labels ?? {};
  const labels = 'istio.io/use-waypoint' in own ? own : ofNamespace;
  const wanted = labels['istio.io/use-waypoint'];
  if (!wanted || wanted === 'none' || own['gateway.istio.io/managed'] === 'istio.io-mesh-controller') return undefined;

  const name = `${labels['istio.io/use-waypoint-namespace'] ?? user.namespace}/${wanted}`;
  if ('host' in user && user.passthrough && user.resource.kind === 'Service')
    return { name, status: 'refused', reason: "the Service is headless, so its clients call each pod's own address" };
  const found = waypoints(mesh).get(name);
  // Waypoints serve Services unless they say otherwise, so a Namespace's label is seldom meant for its pods.
  const isMeant = traffic === 'service' || labels === own;
  if (!found) return isMeant ? { name, status: 'missing' } : undefined;
  const { waypoint, serves, admits } = found;
  if (serves !== traffic && serves !== 'all')
    return isMeant ? { name, status: 'refused', reason: `its istio.io/waypoint-for is ${serves}` } : undefined;
  const isAdmitted =
    waypoint.namespace === user.namespace ||
    admits.some(
      ({ from, selector }) =>
        from === 'All' || (from === 'Selector' && selectsNamespace(selector, user.namespace, ofNamespace)),
    );
  if (isAdmitted) return { name, status: 'used', waypoint };
  return { name, status: 'refused', reason: `its allowedRoutes leave out the namespace ${user.namespace}` };
}
