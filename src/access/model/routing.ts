import { istioObject } from '../schemas/common.js';
import * as networking from '../schemas/networking.js';
import { readMeshRoutes } from './gateway-routes.js';
import type { Mesh, Service } from './mesh.js';
import { protocolNamed } from './protocols.js';
import { byAge, type Input, parseAll } from './resources.js';
import { fullHost } from './services.js';

const GROUP = 'networking.istio.io';

/** The kinds that decide where a client's proxy sends a call, and how. */
export function readRouting(
  input: Input,
  services: readonly Service[],
): Pick<Mesh, 'destinationRules' | 'virtualServices' | 'sidecars'> {
  const destinationRules = parseAll(input, GROUP, ['DestinationRule'], istioObject(networking.destinationRule))
    .map(([resource, { spec }]) => ({
      ...spec,
      resource,
      host: fullHost(spec.host, resource.namespace),
      selector: spec.workloadSelector?.matchLabels,
    }))
    .sort(byAge);

  const virtualServices = parseAll(input, GROUP, ['VirtualService'], istioObject(networking.virtualService))
    .filter(([, { spec }]) => spec.gateways.length === 0 || spec.gateways.includes('mesh'))
    .flatMap(([resource, { spec }]) => {
      const destinations = [...spec.http, ...spec.tcp, ...spec.tls].flatMap(({ match, route, delegate }) => {
        const onPorts = match.every(({ port }) => port) ? match.map(({ port }) => port ?? 0) : [];
        if (delegate) return [{ resource, onPorts }];
        return route.map(({ destination: { host, subset, port } }) => {
          return { resource, onPorts, host: fullHost(host, resource.namespace), subset, port: port?.number };
        });
      });
      const { exportTo } = spec;
      return spec.hosts.map((host) => ({ resource, host: fullHost(host, resource.namespace), exportTo, destinations }));
    });

  const sidecars = parseAll(input, GROUP, ['Sidecar'], istioObject(networking.sidecar))
    .map(([resource, { spec }]) => ({
      resource,
      namespace: resource.namespace,
      selector: spec.workloadSelector?.labels ?? {},
      targets: [],
      ingress: spec.ingress.map(({ port, tls, bind, captureMode, defaultEndpoint }) => {
        const protocol = protocolNamed(port.protocol);
        const isHttp2 = /^(grpc|grpc-web|http2)$/i.test(port.protocol);
        return {
          port: port.number,
          protocol,
          isHttp2,
          terminatesTls: tls !== undefined,
          bind,
          captureMode,
          defaultEndpoint,
        };
      }),
      egress: spec.egress.map(({ port, ...listener }) => ({
        ...listener,
        port: port?.number,
        protocol: protocolNamed(port?.protocol ?? ''),
      })),
      registryOnly: spec.outboundTrafficPolicy && spec.outboundTrafficPolicy.mode === 'REGISTRY_ONLY',
    }))
    .sort(byAge);

  return {
    destinationRules,
    virtualServices: [...virtualServices, ...readMeshRoutes(input, services)].sort(byAge),
    sidecars,
  };
}
