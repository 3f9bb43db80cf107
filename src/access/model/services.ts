import { isIP } from 'node:net';
import { addTo, memoize } from '../collections.js';
import { istioObject } from '../schemas/common.js';
import * as kubernetes from '../schemas/kubernetes.js';
import type { MeshConfig } from '../schemas/mesh-config.js';
import { serviceEntry } from '../schemas/networking.js';
import { indexSelectors, isEmpty } from './labels.js';
import type { Mesh, Service, ServicePort, Workload } from './mesh.js';
import { isServerFirst, protocolNamed, protocolOfServicePort } from './protocols.js';
import { type Input, parseAll } from './resources.js';
import { machineOf } from './workloads.js';

export const CLUSTER_DOMAIN = 'svc.cluster.local';

/** Istio expands only a name with no dot in it. */
export function fullHost(host: string, namespace: string): string {
  return host.includes('.') || host === '*' || isIP(host) ? host : `${host}.${namespace}.${CLUSTER_DOMAIN}`;
}

/** Their `workloads` are only those that a ServiceEntry lists; `withEndpoints` adds the selected ones. */
export function readServices(input: Input, config: MeshConfig): Service[] {
  const services = parseAll(input, '', ['Service'], kubernetes.service).map(([resource, { spec }]): Service => {
    const { namespace, name, annotations } = resource;
    const ports = spec.ports.filter(({ protocol }) => protocol === 'TCP');
    return {
      id: `${namespace}/${name}`,
      resource,
      namespace,
      host: `${name}.${namespace}.${CLUSTER_DOMAIN}`,
      selector: spec.type === 'ExternalName' ? {} : spec.selector,
      ports: ports.map(({ port, name, appProtocol, targetPort }) => {
        const protocol = protocolOfServicePort(port, appProtocol ?? name);
        const serverFirst = isServerFirst(protocol, [port, targetPort], `${name} ${appProtocol}`);
        return { number: port, name, target: targetPort || port, protocol, serverFirst };
      }),
      workloads: [],
      addresses: spec.clusterIP && isIP(spec.clusterIP) ? [spec.clusterIP] : [],
      passthrough: spec.clusterIP === 'None',
      external: false,
      exportTo: annotations['networking.istio.io/exportTo']?.split(/ *, */) ?? config.defaultServiceExportTo,
      subjectAltNames: [],
    };
  });

  const entries = parseAll(input, 'networking.istio.io', ['ServiceEntry'], istioObject(serviceEntry));
  const hosts = entries.flatMap(([resource, { spec }]) => {
    const { namespace, name } = resource;
    const workloads = spec.endpoints.map((endpoint, index) =>
      machineOf(resource, `${name}-${index}`, endpoint, {}, config.trustDomain),
    );
    const ports = spec.ports
      .filter(({ protocol }) => protocol.toUpperCase() !== 'UDP')
      .map(({ number, name, targetPort, protocol: declared }) => {
        const protocol = protocolNamed(declared);
        const serverFirst = isServerFirst(protocol, [number, targetPort], `${name} ${declared}`);
        return { number, name, target: targetPort ?? number, protocol, serverFirst };
      });
    return spec.hosts.map(
      (host): Service => ({
        id: `${namespace}/${host}`,
        resource,
        namespace,
        host,
        selector: spec.workloadSelector?.labels ?? {},
        ports,
        workloads,
        addresses: spec.addresses.filter(isIP),
        passthrough: spec.resolution === 'NONE',
        external: spec.location === 'MESH_EXTERNAL',
        exportTo: spec.exportTo.length > 0 ? spec.exportTo : config.defaultServiceExportTo,
        subjectAltNames: spec.subjectAltNames,
      }),
    );
  });
  return [...services, ...hosts];
}

export function withEndpoints(services: readonly Service[], workloads: readonly Workload[]): Service[] {
  const completed = services.map((service) => ({ ...service, workloads: [...service.workloads] }));
  const selecting = indexSelectors(completed.filter(({ selector }) => !isEmpty(selector)));
  for (const workload of workloads)
    for (const service of selecting(workload.namespace, workload.labels)) service.workloads.push(workload);
  return completed;
}

/** The workload's port behind a Service's, or undefined if the workload has no port of the name that it targets. */
export function targetPortOf({ name, target }: ServicePort, workload: Workload): number | undefined {
  const named = (wanted: string): number | undefined => workload.ports.find((port) => port.name === wanted)?.number;
  return (workload.isEntry ? named(name) : undefined) ?? (typeof target === 'number' ? target : named(target));
}

/** One way in which a Service leads to a workload. */
export interface Binding {
  readonly service: Service;
  readonly servicePort: ServicePort;
  /** The workload's. */
  readonly port: number;
}

const bindingsByWorkload = memoize(({ services }: Mesh) => {
  const bindings = new Map<Workload, Binding[]>();
  for (const service of services)
    for (const workload of service.workloads)
      for (const servicePort of service.ports) {
        const port = targetPortOf(servicePort, workload);
        if (port !== undefined) addTo(bindings, workload, { service, servicePort, port });
      }
  return bindings;
});

export function bindingsOf(mesh: Mesh, workload: Workload): readonly Binding[] {
  return bindingsByWorkload(mesh).get(workload) ?? [];
}

export function isExportedTo(exportTo: readonly string[], ownNamespace: string, namespace: string): boolean {
  return exportTo.some((entry) => entry === '*' || (entry === '.' ? ownNamespace : entry) === namespace);
}

/** For a host that may start with a wildcard, as DestinationRules and Sidecars have them. */
export function coversHost(pattern: string, host: string): boolean {
  return pattern.startsWith('*') ? host.endsWith(pattern.slice(1)) : pattern === host;
}
