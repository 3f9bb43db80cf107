import { groupBy } from '../collections.js';
import { ROUTE_KINDS } from '../schemas/kinds.js';
import { route } from '../schemas/kubernetes.js';
import { GATEWAY_API } from './gateways.js';
import type { Service, VirtualService } from './mesh.js';
import { type Input, parseAll } from './resources.js';
import { fullHost } from './services.js';

/**
 * The Gateway API's routes that have a Service or ServiceEntry as a parent. Those of one namespace for one host are
 * merged. Those in the Service's namespace are for every client, and any others for their own namespace's.
 */
export function readMeshRoutes(input: Input, services: readonly Service[]): VirtualService[] {
  const parents = groupBy(services, ({ resource }) => resource.id);
  const routes = parseAll(input, GATEWAY_API, ROUTE_KINDS, route).flatMap(([resource, { spec }]) =>
    spec.parentRefs.flatMap(({ kind, namespace = resource.namespace, name, port }): VirtualService[] => {
      const hosts = kind === 'Gateway' ? [] : (parents.get(`${kind}/${namespace}/${name}`) ?? []);
      const destinations = spec.rules
        .flatMap(({ backendRefs }) => backendRefs)
        .map((backend) => ({
          resource,
          onPorts: port ? [port] : [],
          host: fullHost(backend.name, backend.namespace ?? resource.namespace),
          port: backend.port,
        }));
      const exportTo = namespace === resource.namespace ? [] : ['.'];
      return hosts.map(({ host }) => ({ resource, host, exportTo, destinations }));
    }),
  );
  return [...groupBy(routes, ({ resource, host }) => `${resource.namespace} ${host}`).values()].map((alike) => ({
    ...(alike[0] as VirtualService),
    destinations: alike.flatMap(({ destinations }) => destinations),
  }));
}
