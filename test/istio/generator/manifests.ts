import { stringify } from 'yaml';
import type { Choices } from './choices.js';
import type { Service, Topology, Waypoint, Workload } from './topology.js';

// A topology as its owners would write it.

export interface Manifest {
  apiVersion: string;
  kind: string;
  metadata: { name: string; namespace?: string; [field: string]: unknown };
  [field: string]: unknown;
}

/** Starts the name of an object that is made a second after the rest: first by name, and last by age. */
export const NEWER = 'added-';

const API_VERSIONS = {
  Deployment: 'apps/v1',
  EndpointSlice: 'discovery.k8s.io/v1',
  Gateway: 'gateway.networking.k8s.io/v1',
  DestinationRule: 'networking.istio.io/v1',
  Sidecar: 'networking.istio.io/v1',
  AuthorizationPolicy: 'security.istio.io/v1',
  PeerAuthentication: 'security.istio.io/v1',
  RequestAuthentication: 'security.istio.io/v1',
};

/** Fields that are undefined are left out. */
export function manifest(kind: string, metadata: Manifest['metadata'], fields = {}): Manifest {
  return JSON.parse(JSON.stringify({ apiVersion: API_VERSIONS[kind] ?? 'v1', kind, metadata, ...fields }));
}

export const portName = ({ port, protocol, declaredBy }: Service['ports'][number]) =>
  protocol && declaredBy === 'name' ? `${protocol}-${port}` : `port-${port}`;

export function podSpec({ account }: Pick<Workload, 'account'>, ports: { target: number }[]) {
  const containerPorts = ports.map(({ target }) => ({ name: `app-${target}`, containerPort: target }));
  return { serviceAccountName: account, containers: [{ name: 'app', image: 'app', ports: containerPorts }] };
}

function deployment(workload: Workload, { ports }: Service) {
  const { name, namespace, labels } = workload;
  const selector = { matchLabels: { app: labels.app, version: labels.version } };
  const template = { metadata: { labels }, spec: podSpec(workload, ports) };
  return manifest('Deployment', { name, namespace }, { spec: { selector, template } });
}

function service({ name, namespace, labels, clusterIp, ports }: Service) {
  const servicePorts = ports.map((port) => ({
    name: portName(port),
    port: port.port,
    targetPort: port.targetByName ? `app-${port.target}` : port.target,
    appProtocol: port.declaredBy === 'appProtocol' ? port.protocol : undefined,
  }));
  const spec = { selector: { app: name }, clusterIP: clusterIp, ports: servicePorts };
  return manifest('Service', { name, namespace, labels }, { spec });
}

function gateway({ name, namespace, serves, shared }: Waypoint) {
  const allowedRoutes = shared ? { namespaces: { from: 'All' } } : undefined;
  const listeners = [{ name: 'mesh', port: 15008, protocol: 'HBONE', allowedRoutes }];
  const metadata = { name, namespace, labels: { 'istio.io/waypoint-for': serves } };
  return manifest('Gateway', metadata, { spec: { gatewayClassName: 'istio-waypoint', listeners } });
}

export function meshConfig(random: Choices, { ambient, rootNamespace, trustDomain, aliases, services }: Topology) {
  const authorizer = { service: services[0].host, port: services[0].ports[0].port };
  const normalization = random.pick([undefined, 'NONE', 'BASE', 'MERGE_SLASHES', 'DECODE_AND_MERGE_SLASHES']);
  const mesh = stringify({
    rootNamespace,
    trustDomain,
    trustDomainAliases: aliases,
    enableAutoMtls: random.maybe(0.1, () => false),
    pathNormalization: normalization && { normalization },
    // As Istio's ambient profile sets it.
    defaultConfig: ambient ? { proxyMetadata: { ISTIO_META_ENABLE_HBONE: 'true' } } : undefined,
    extensionProviders: [
      { name: 'by-grpc', envoyExtAuthzGrpc: authorizer },
      { name: 'by-http', envoyExtAuthzHttp: authorizer },
    ],
  });
  return manifest('ConfigMap', { name: 'istio', namespace: 'istio-system' }, { data: { mesh } });
}

export function topologyManifests({ rootNamespace, namespaces, services, waypoints }: Topology) {
  return [
    ...[...new Set(['istio-system', rootNamespace])].map((name) => manifest('Namespace', { name })),
    ...namespaces.map(({ name, labels }) => manifest('Namespace', { name, labels })),
    ...services.flatMap((each) => [service(each), ...each.backends.map((workload) => deployment(workload, each))]),
    ...waypoints.map(gateway),
  ];
}
