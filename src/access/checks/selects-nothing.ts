import { addTo, memoize } from '../collections.js';
import { workloadsByNamespace } from '../evaluate/callers.js';
import { isDiscovered } from '../model/config.js';
import { formatLabels, GATEWAY_NAME, isEmpty, pairsOf, selects } from '../model/labels.js';
import type { Attached, Mesh, Workload } from '../model/mesh.js';
import { CLUSTER_DOMAIN } from '../model/services.js';
import { OUTSIDE } from '../model/workloads.js';
import { editDistance, MAX_COMPARED } from '../nearest.js';
import { addressOf, callTo } from '../survey/calls.js';
import { portsByWorkload } from '../survey/ports.js';
import { isApplication, workloadsUnder } from '../survey/reach.js';
import { type Check, type Observation, some } from './check.js';

export const selectsNothing: Check = {
  code: 'selects-nothing',
  title: 'A policy reaches no workload that could enforce it',
  *run(mesh) {
    const kinds: (readonly Attached[])[] = [
      mesh.authorizationPolicies,
      mesh.peerAuthentications,
      mesh.requestAuthentications,
    ];
    for (const policies of kinds)
      for (const policy of policies.filter(({ targets }) => targets.length === 0)) {
        if (!isDiscovered(mesh, policy.namespace)) continue;
        const reached = workloadsUnder(mesh, policies, policy);
        if (reached.some(({ dataplane }) => dataplane !== 'none')) continue;
        // A default for the whole mesh is sound with nothing under it yet.
        if (policy.namespace === mesh.config.rootNamespace && isEmpty(policy.selector)) continue;
        yield reached.length > 0 ? onlyUnmeshed(mesh, policy, reached) : noWorkload(mesh, policy);
      }
    for (const { resource, namespace } of kinds.flat().filter(({ namespace }) => !isDiscovered(mesh, namespace)))
      yield {
        severity: 'warning',
        place: { resource },
        message: `${resource.id} is in the namespace ${namespace}, which discoverySelectors leave out, so istiod ignores it`,
        remedy: 'Give the Namespace the labels that the mesh config selects.',
        related: [mesh.configSource],
      };
    yield* excludedPorts(mesh);
    yield* partlyQualifiedHosts(mesh);
  },
};

/** Policies whose workloads have sidecars, and keep every port that they declare from them. */
function* excludedPorts(mesh: Mesh): Generator<Observation> {
  for (const policy of mesh.authorizationPolicies.filter(({ selector }) => !isEmpty(selector))) {
    const workloads = workloadsUnder(mesh, mesh.authorizationPolicies, policy);
    const ports = workloads.flatMap((workload) => portsByWorkload(mesh).get(workload) ?? []);
    const [port] = ports;
    if (!port || ports.some(({ chains }) => chains.length > 0)) continue;
    yield {
      severity: 'warning',
      place: { resource: policy.resource },
      message: `${policy.resource.id} selects ${port.workload.id}, but an annotation keeps all its ports from the sidecar, so nothing enforces the policy`,
      remedy: 'Correct its `excludeInboundPorts` or `includeInboundPorts`.',
      related: [port.workload.resource],
      call: () => ({ from: OUTSIDE.id, to: addressOf(port.target) }),
    };
  }
}

/** DNS completes `api.shop` and `api.shop.svc`. Istio completes only a name with no dot. */
function* partlyQualifiedHosts(mesh: Mesh): Generator<Observation> {
  const services = new Map(mesh.services.map((service) => [service.host, service]));
  for (const { resource, host, trafficPolicy } of mesh.destinationRules) {
    const setsTls = trafficPolicy?.tls || trafficPolicy?.portLevelSettings.some(({ tls }) => tls);
    const meant = services.get(`${host.replace(/\.svc$/, '')}.${CLUSTER_DOMAIN}`);
    if (!setsTls || !meant || services.has(host)) continue;
    yield {
      severity: 'warning',
      place: { resource, path: ['spec', 'host'] },
      message: `${resource.id} sets TLS for ${host}, which is no Service's host, since Istio completes only a name without a dot`,
      remedy: `Write ${meant.host}.`,
      related: [meant.resource],
      call: () => meant.ports[0] && callTo(mesh, meant, meant.ports[0].number),
    };
  }
}

function onlyUnmeshed(mesh: Mesh, { resource }: Attached, reached: readonly Workload[]): Observation {
  const service = mesh.services.find(
    ({ workloads, ports }) => ports.length > 0 && workloads.some((each) => reached.includes(each)),
  );
  return {
    severity: 'warning',
    place: { resource },
    message: `${resource.id} applies only to ${some(reached.map(({ id }) => id))}, outside the mesh, so nothing enforces it`,
    remedy: 'Label the namespace for sidecar injection or ambient mode.',
    related: reached.map((workload) => workload.resource),
    call: () => service && { from: OUTSIDE.id, to: `${service.id}:${service.ports[0]?.number}` },
  };
}

const workloadsByLabel = memoize(({ workloads }: Mesh) => {
  const index = new Map<string, Workload[]>();
  for (const workload of workloads) for (const pair of pairsOf(workload.labels)) addTo(index, pair, workload);
  return index;
});

function noWorkload(mesh: Mesh, policy: Attached): Observation {
  const { resource, namespace, selector } = policy;
  const isRoot = namespace === mesh.config.rootNamespace;
  const own = isRoot ? mesh.workloads : (workloadsByNamespace(mesh).get(namespace) ?? []);
  const matching = isEmpty(selector)
    ? undefined
    : workloadsByLabel(mesh)
        .get(pairsOf(selector)[0] ?? '')
        ?.find(({ labels }) => selects(selector, labels));
  const nearest = matching ?? nearestTo(policy, own);
  // Gateways are mostly installed apart from the applications, and so are often missing from the input.
  const isForAbsentGateway =
    Object.entries(selector).some(([key, value]) => key === 'istio' || key === GATEWAY_NAME || /gateway/.test(value)) &&
    (isRoot || own.length === 0) &&
    !mesh.workloads.some(({ dataplane }) => dataplane === 'gateway');
  const isProven = !isEmpty(selector) && !isForAbsentGateway && (own.some(isApplication) || matching !== undefined);

  let [hint, remedy] = ['', "Select the pods' own labels, which need not be the Service's name."];
  if (matching?.dataplane === 'waypoint')
    [hint, remedy] = [`; ${matching.id} is a waypoint, which ignores selectors`, 'Attach it with `targetRefs`.'];
  else if (matching)
    [hint, remedy] = [`; ${matching.id} has those labels`, `Move it to the namespace ${matching.namespace}.`];
  else if (nearest) hint = `; the nearest is ${nearest.id}, with ${formatLabels(ownLabels(nearest))}`;
  if (!isProven) remedy = 'Add its workloads to the input, to have it checked.';
  return {
    severity: isProven ? 'warning' : 'info',
    place: { resource, path: ['spec', 'selector'] },
    message: `${resource.id} selects ${formatLabels(selector) || 'every workload'}, but the input has none ${isRoot ? 'such' : `in the namespace ${namespace}`}${hint}`,
    remedy,
    call() {
      const [port] = (nearest && portsByWorkload(mesh).get(nearest)) ?? [];
      return port && { from: OUTSIDE.id, to: addressOf(port.target) };
    },
  };
}

function ownLabels({ labels }: Workload): Workload['labels'] {
  return Object.fromEntries(Object.entries(labels).filter(([key]) => !/^(service|security)\.istio\.io\//.test(key)));
}

function nearestTo({ selector }: Attached, workloads: readonly Workload[]): Workload | undefined {
  const gap = (wanted: string, given: string): number => editDistance(wanted.slice(0, 63), given.slice(0, 63));
  const distance = ({ labels }: Workload): number =>
    Object.entries(selector).reduce((sum, [key, value]) => {
      const underOtherKey = Object.values(labels).includes(value) ? 1 : value.length + 1;
      return sum + (labels[key] === undefined ? underOtherKey : gap(value, labels[key]));
    }, 0);
  const scored = workloads.slice(0, MAX_COMPARED).map((workload) => ({ workload, distance: distance(workload) }));
  return scored.sort((a, b) => a.distance - b.distance)[0]?.workload;
}
