import { groupBy } from '../collections.js';
import { istioObject } from '../schemas/common.js';
import * as kubernetes from '../schemas/kubernetes.js';
import type { MeshConfig } from '../schemas/mesh-config.js';
import { istioGateway } from '../schemas/networking.js';
import { labelsAfterInjection } from './dataplane.js';
import { GATEWAY_NAME, indexSelectors, isEmpty, selects } from './labels.js';
import type { Listener, Resource, Service, Workload } from './mesh.js';
import { protocolNamed } from './protocols.js';
import { type Input, parseAll } from './resources.js';
import { CLUSTER_DOMAIN, targetPortOf } from './services.js';
import { identityOf } from './workloads.js';

export const GATEWAY_API = 'gateway.networking.k8s.io';

function listenerOf(resource: Resource, port: number, protocol: string, tls?: string): Listener {
  const terminatesHttps = protocol.toUpperCase() === 'HTTPS' && !tls?.endsWith('PASSTHROUGH');
  const isHttp = protocolNamed(protocol) === 'http';
  // On a plain HTTP server, `tls` only asks for a redirect.
  const mode = isHttp && tls === 'PASSTHROUGH' ? undefined : tls;
  return { resource, port, protocol: isHttp || terminatesHttps ? 'http' : 'tcp', tls: mode };
}

/** Adds the pods and Service that Istio makes for each Gateway API Gateway, unless the input has them already. */
export function withDeployedGateways(
  input: Input,
  config: MeshConfig,
  given: { workloads: readonly Workload[]; services: readonly Service[] },
): { workloads: Workload[]; services: Service[] } {
  const gatewayOf = ({ namespace, labels }: Workload): string => `${namespace}/${labels[GATEWAY_NAME]}`;
  const pods = groupBy(given.workloads, gatewayOf);
  const serviceIds = new Set(given.services.map(({ id }) => id));
  const services = [...given.services];

  for (const [resource, { spec }] of parseAll(input, GATEWAY_API, ['Gateway'], kubernetes.gateway)) {
    if (!/^istio(-waypoint)?$/.test(spec.gatewayClassName)) continue;
    const { namespace, annotations } = resource;
    const dataplane = spec.gatewayClassName === 'istio' ? 'gateway' : 'waypoint';
    const name =
      annotations['gateway.istio.io/name-override'] ?? resource.name + (dataplane === 'gateway' ? '-istio' : '');
    const id = `${namespace}/${name}`;
    const selector = { [GATEWAY_NAME]: resource.name };
    const serviceAccount = annotations['gateway.istio.io/service-account'] ?? name;
    const labels = {
      ...(spec.infrastructure?.labels ?? resource.labels),
      ...selector,
      'istio.io/gateway-name': resource.name,
      'gateway.networking.k8s.io/gateway-class-name': spec.gatewayClassName,
    };
    const deployed: Workload = {
      id,
      resource,
      namespace,
      serviceAccount,
      dataplane,
      annotations: {},
      addresses: [],
      ports: [],
      labels: labelsAfterInjection(labels, name, dataplane),
      identity: identityOf(config.trustDomain, namespace, serviceAccount),
    };
    const listeners = spec.listeners.map(({ port, protocol, tls }) => {
      const terminated = tls?.options['gateway.istio.io/tls-terminate-mode'] ?? 'SIMPLE';
      return listenerOf(resource, port, protocol, tls && (tls.mode === 'Passthrough' ? 'PASSTHROUGH' : terminated));
    });
    const key = gatewayOf(deployed);
    pods.set(
      key,
      (pods.get(key) ?? [deployed]).map((pod) => ({ ...pod, dataplane, listeners, assumed: false })),
    );

    if (dataplane === 'waypoint' || serviceIds.has(id)) continue;
    const ports = [...groupBy(listeners, ({ port }) => port)].map(([number, [first]]) => {
      return { number, name: '', target: number, protocol: first?.protocol ?? 'tcp', serverFirst: false };
    });
    services.push({
      id,
      resource,
      namespace,
      selector,
      ports,
      workloads: [],
      addresses: [],
      subjectAltNames: [],
      host: `${name}.${namespace}.${CLUSTER_DOMAIN}`,
      passthrough: false,
      external: false,
      exportTo: ['*'],
    });
  }
  return { workloads: withIstioGatewayServers(input, [...pods.values()].flat(), services), services };
}

/** An Istio Gateway selects pods in every namespace, and names the ports of their Service. */
function withIstioGatewayServers(input: Input, workloads: Workload[], services: readonly Service[]): Workload[] {
  const gateways = parseAll(input, 'networking.istio.io', ['Gateway'], istioObject(istioGateway));
  const selecting = indexSelectors(
    gateways
      .map(([resource, { spec }]) => ({ ...spec, resource, namespace: '' }))
      .filter(({ selector }) => !isEmpty(selector)),
  );
  return workloads.map((workload) => {
    const own = workload.dataplane === 'gateway' ? selecting('', workload.labels) : [];
    if (own.length === 0) return workload;
    const servicePorts = services
      .filter(
        ({ namespace, selector }) =>
          namespace === workload.namespace && !isEmpty(selector) && selects(selector, workload.labels),
      )
      .flatMap(({ ports }) => ports);
    const listeners = own.flatMap(({ resource, servers }) =>
      servers.map(({ port, tls }) => {
        const servicePort = servicePorts.find(({ number }) => number === port.number);
        const number = (servicePort && targetPortOf(servicePort, workload)) ?? port.number;
        return listenerOf(resource, number, port.protocol, tls?.mode);
      }),
    );
    return { ...workload, listeners: [...(workload.listeners ?? []), ...listeners] };
  });
}
