import type { Choices } from './choices.js';

// What runs where. Some names are prefixes or suffixes of others, so that wildcards have edges to get wrong.

const NAMESPACES = ['shop', 'shop-eu', 'bank', 'bank-shop'];
const APPS = ['web', 'web-api', 'api', 'db'];
const PORTS = [
  { port: 80, target: 8080, protocols: ['http', 'http', 'http', 'grpc', 'http2', undefined] },
  { port: 9000, target: 9090, protocols: ['tcp', 'tcp', 'http', 'redis', undefined] },
  { port: 7070, target: 7070, protocols: ['http', 'tcp', undefined] },
];
export const PORT_NUMBERS = [8080, 8080, 9090, 7070, 80, 9000];

type Labels = Record<string, string | undefined>;
export type Topology = ReturnType<typeof randomTopology>;
export type Workload = Topology['workloads'][number];
export type Service = Topology['services'][number];
export type Waypoint = Topology['waypoints'][number];

/** What Istio's injection webhook, and then its CNI agent, make of a pod's labels and its namespace's. */
function dataPlaneOf(namespace: Labels, pod: Labels) {
  const [injection, inject] = [namespace['istio-injection'], pod['sidecar.istio.io/inject']];
  if (injection ? injection === 'enabled' && inject !== 'false' : inject === 'true') return 'sidecar';
  const mode = pod['istio.io/dataplane-mode'] ?? namespace['istio.io/dataplane-mode'];
  return mode === 'ambient' ? 'ambient' : 'none';
}

function randomNamespace(random: Choices, name: string, index: number, ambient: boolean) {
  const planes = ambient ? ['ambient', 'ambient', 'sidecar', 'none'] : ['sidecar', 'sidecar', 'sidecar', 'none'];
  const plane = index === 0 ? planes[0] : random.pick(planes);
  const labels: Labels = {
    'istio-injection': plane === 'sidecar' ? 'enabled' : random.maybe(0.2, () => 'disabled'),
    'istio.io/dataplane-mode': plane === 'ambient' ? 'ambient' : undefined,
  };
  return { name, labels, plane, index };
}

function randomWorkloads(random: Choices, namespace: ReturnType<typeof randomNamespace>, ambient: boolean) {
  const overrides: Labels[] = [{ 'sidecar.istio.io/inject': 'true' }, { 'sidecar.istio.io/inject': 'false' }];
  if (ambient) overrides.push({ 'istio.io/dataplane-mode': 'ambient' }, { 'istio.io/dataplane-mode': 'none' });
  return APPS.filter((_, index) => index === 0 || random.chance(0.7)).flatMap((app) =>
    (random.chance(0.12) ? ['v1', 'v2'] : [random.pick(['v1', 'v2'])]).map((version) => {
      const labels: Labels = { app, version, ...random.maybe(0.2, () => random.pick(overrides)) };
      return {
        name: `${app}-${version}`,
        namespace: namespace.name,
        account: random.pick([app, app, app, 'default']),
        labels,
        plane: dataPlaneOf(namespace.labels, labels),
        ip: `10.1.${namespace.index}.${APPS.indexOf(app) * 4 + (version === 'v1' ? 1 : 2)}`,
      };
    }),
  );
}

function randomPorts(random: Choices, headless: boolean) {
  return PORTS.filter((_, index) => index === 0 || random.chance(0.6)).map(({ port, target, protocols }) => ({
    // Nothing translates a headless Service's ports.
    port: headless ? target : port,
    target,
    protocol: random.pick(protocols),
    declaredBy: random.pick(['name', 'name', 'appProtocol']),
    targetByName: random.chance(0.25),
  }));
}

function randomWaypoint(random: Choices, { name, index }: { name: string; index: number }) {
  return {
    name: 'waypoint',
    namespace: name,
    serves: random.pick([undefined, undefined, undefined, 'service', 'all', 'workload']),
    shared: random.chance(0.5),
    ip: `10.1.${index}.100`,
    clusterIp: `10.96.0.${200 + index}`,
  };
}

export function randomTopology(random: Choices, ambient: boolean) {
  const namespaces = NAMESPACES.map((name, index) => randomNamespace(random, name, index, ambient));
  const workloads = namespaces.flatMap((namespace) => randomWorkloads(random, namespace, ambient));
  const waypoints = namespaces
    .filter(({ plane, index }) => ambient && random.chance(index === 0 ? 0.9 : plane === 'ambient' ? 0.5 : 0.15))
    .map((namespace) => randomWaypoint(random, namespace));

  const useWaypoint = (namespace: string): Labels => {
    const own = waypoints.find((waypoint) => waypoint.namespace === namespace);
    if (own || waypoints.length === 0) return { 'istio.io/use-waypoint': own?.name };
    const other = random.pick(waypoints);
    return { 'istio.io/use-waypoint': other.name, 'istio.io/use-waypoint-namespace': other.namespace };
  };
  for (const { name, labels, plane } of namespaces) {
    if (random.chance(plane === 'ambient' ? 0.65 : 0.15)) Object.assign(labels, useWaypoint(name));
  }

  const services = namespaces.flatMap(({ name: namespace, index }) =>
    APPS.map((name) => {
      const headless = random.chance(0.08);
      const optOut = { 'istio.io/use-waypoint': 'none' };
      return {
        name,
        namespace,
        host: `${name}.${namespace}.svc.cluster.local`,
        clusterIp: headless ? 'None' : `10.96.0.${16 * (index + 1) + APPS.indexOf(name)}`,
        labels: random.maybe(0.3, () => (random.chance(0.3) ? optOut : useWaypoint(namespace))),
        ports: randomPorts(random, headless),
        backends: workloads.filter((workload) => workload.namespace === namespace && workload.labels.app === name),
      };
    }).filter(({ backends }) => backends.length > 0),
  );

  return {
    ambient,
    rootNamespace: random.pick(['istio-system', 'istio-system', 'mesh-root']),
    trustDomain: random.pick(['cluster.local', 'corp.example']),
    aliases: random.pick([[], ['old.example'], ['old.example', 'older.example']]),
    namespaces,
    workloads,
    services,
    waypoints,
  };
}
