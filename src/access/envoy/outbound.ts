import { groupBy, memoize, unique, uniqueBy } from '../collections.js';
import type { Via } from '../evaluate/outbound.js';
import type { Mesh, Service, Workload } from '../model/mesh.js';
import { CLUSTER_DOMAIN, coversHost, isExportedTo } from '../model/services.js';
import type { Message } from './config.js';
import { CompileError } from './error.js';
import { httpProxy, listener, route, tcpProxy } from './listeners.js';
import { serviceCluster } from './service-cluster.js';
import type { EgressPort } from './sidecar.js';

// A server may hear of a change of mode a moment after its callers. Nothing has been sent when these happen.
const ATTEMPTS = 8;
const BACKOFF = { base_interval: '0.050s', max_interval: '0.500s' };
const RETRIES = {
  retry_on: 'connect-failure,refused-stream,reset-before-request',
  num_retries: ATTEMPTS - 1,
  retry_back_off: BACKOFF,
};

const byHost = memoize(({ services }: Mesh) => groupBy(services, ({ host }) => host));

/** A port on loopback through which the machine's application calls services. */
export function compileOutbound(
  mesh: Mesh,
  client: Workload,
  port: EgressPort,
): { listener: Message; clusters: Message[] } {
  const vias = servicesOn(mesh, client, port);
  const isHttp = vias.every(({ servicePort }) => (port.protocol === 'auto' ? servicePort : port).protocol === 'http');
  const targets = vias.map((via) => ({ ...via, ...serviceCluster(mesh, client, via, isHttp ? 'downstream' : 'tcp') }));
  const [first, second] = targets;
  if (!first) throw new Error('an egress port has a service');
  if (second && !isHttp) {
    const both = `${first.service.host} and ${second.service.host}`;
    throw new CompileError(port.place, `has ${both} on the TCP port ${port.port}; give each its own bind`);
  }
  const hosts = targets.map(({ name, service }) => ({
    name,
    domains: second ? namesOf(service, client).flatMap((host) => [host, `${host}:${port.port}`]) : ['*'],
    routes: [route(name, { retry_policy: RETRIES })],
  }));
  const name = `outbound|${port.port}`;
  const proxy = isHttp
    ? httpProxy(name, hosts, [])
    : tcpProxy(name, first.name, { max_connect_attempts: ATTEMPTS, backoff_options: BACKOFF });
  return {
    listener: listener('outbound', port, { filter_chains: [{ filters: [proxy] }] }),
    clusters: targets.map(({ cluster }) => cluster),
  };
}

/** As in Istio, a listener is for the services that have its port. */
function servicesOn(mesh: Mesh, client: Workload, { hosts, port, place }: EgressPort): Via[] {
  const vias = hosts.flatMap((entry) => {
    const [namespace = '', host = ''] = entry.split('/');
    const found = (host.startsWith('*') ? mesh.services : (byHost(mesh).get(host) ?? []))
      .filter((service) => coversHost(host, service.host))
      .filter((service) => isExportedTo([namespace], client.namespace, service.namespace))
      .filter((service) => isExportedTo(service.exportTo, service.namespace, client.namespace))
      .flatMap((service) =>
        service.ports.filter(({ number }) => number === port).map((servicePort) => ({ service, servicePort })),
      );
    if (found.length > 0) return found;
    throw new CompileError(
      place,
      `names ${entry}, but no such service with the port ${port} is visible to ${client.id}`,
    );
  });
  if (vias.length === 0) throw new CompileError(place, `names no host for the port ${port}`);

  const distinct = uniqueBy(vias, ({ service }) => service);
  // Otherwise any namespace could claim a host, and add itself to those who may run it.
  for (const [host, [first, second]] of groupBy(distinct, ({ service }) => service.host.toLowerCase()))
    if (first && second)
      throw new CompileError(
        place,
        `names ${host}, which both ${first.service.resource.id} and ${second.service.resource.id} define; import one`,
      );
  return distinct;
}

/** What a Host header may call a service. */
function namesOf({ host, resource }: Service, client: Workload): string[] {
  if (resource.kind !== 'Service') return [host];
  const { name, namespace } = resource;
  const inNamespace = host.slice(0, -CLUSTER_DOMAIN.length - 1);
  return unique([host, `${inNamespace}.svc`, inNamespace, namespace === client.namespace ? name : host]);
}
