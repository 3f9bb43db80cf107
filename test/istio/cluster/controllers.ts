import { manifest, podSpec, portName } from '../generator/manifests.js';
import type { Service, Topology, Waypoint, Workload } from '../generator/topology.js';

// The cluster has no nodes and no controllers. These are the objects that they, and Istio's injector, would make.

const GATEWAY_NAME = 'gateway.networking.k8s.io/gateway-name';

const running = (ip: string) => ({
  phase: 'Running',
  podIP: ip,
  podIPs: [{ ip }],
  conditions: [{ type: 'Ready', status: 'True' }],
});

function pod(workload: Workload, { ports }: Service, ambient: boolean) {
  const { name, namespace, plane, ip } = workload;
  const spec = { ...podSpec(workload, ports), nodeName: 'node1' };
  const [labels, annotations] = [{ ...workload.labels }, {}];
  if (plane === 'sidecar') {
    spec.containers.push({ name: 'istio-proxy', image: 'proxyv2', ports: [] });
    labels['security.istio.io/tlsMode'] = 'istio';
    if (ambient) labels['networking.istio.io/tunnel'] = 'http';
    annotations['sidecar.istio.io/status'] = '{"containers":["istio-proxy"]}';
  }
  if (plane === 'ambient') annotations['ambient.istio.io/redirection'] = 'enabled';
  return manifest('Pod', { name, namespace, labels, annotations }, { spec, status: running(ip) });
}

function endpointSlice(name: string, namespace: string, ports: object[], pods: { name: string; ip: string }[]) {
  const endpoints = pods.map((each) => ({
    addresses: [each.ip],
    conditions: { ready: true },
    targetRef: { kind: 'Pod', namespace, name: each.name },
  }));
  const metadata = { name, namespace, labels: { 'kubernetes.io/service-name': name } };
  return manifest('EndpointSlice', metadata, { addressType: 'IPv4', ports, endpoints });
}

function serviceObjects(service: Service, ambient: boolean) {
  const { name, namespace, backends } = service;
  const ports = service.ports.map((port) => ({ name: portName(port), port: port.target }));
  return [
    ...backends.map((workload) => pod(workload, service, ambient)),
    endpointSlice(name, namespace, ports, backends),
  ];
}

function waypointObjects(waypoint: Waypoint) {
  const { name, namespace, ip, clusterIp } = waypoint;
  const labels = { [GATEWAY_NAME]: name, 'gateway.istio.io/managed': 'istio.io-mesh-controller' };
  const podLabels = { ...labels, 'sidecar.istio.io/inject': 'false', 'istio.io/dataplane-mode': 'none' };
  const spec = { serviceAccountName: name, nodeName: 'node1', containers: [{ name: 'istio-proxy', image: 'proxyv2' }] };
  const ports = [{ name: 'mesh', port: 15008, appProtocol: 'hbone' }];
  return [
    manifest('Pod', { name, namespace, labels: podLabels }, { spec, status: running(ip) }),
    manifest(
      'Service',
      { name, namespace, labels },
      { spec: { selector: { [GATEWAY_NAME]: name }, clusterIP: clusterIp, ports } },
    ),
    endpointSlice(name, namespace, ports, [waypoint]),
  ];
}

export function controlledObjects({ services, waypoints, ambient }: Topology) {
  return [...services.flatMap((service) => serviceObjects(service, ambient)), ...waypoints.flatMap(waypointObjects)];
}

export function gatewayStatus({ name, namespace }: { name: string; namespace?: string }) {
  return { addresses: [{ type: 'Hostname', value: `${name}.${namespace}.svc.cluster.local` }] };
}
