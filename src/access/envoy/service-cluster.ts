import { isIP } from 'node:net';
import { memoize, unique } from '../collections.js';
import { clientPolicyOf, destinationRulesOf, virtualServiceOf } from '../evaluate/destination-rules.js';
import { sentToService, type Via } from '../evaluate/outbound.js';
import { isFields } from '../manifests/manifest.js';
import { isEmpty, TLS_MODE } from '../model/labels.js';
import type { DestinationRule, Mesh, Place, Service, Workload } from '../model/mesh.js';
import { targetPortOf } from '../model/services.js';
import { peerPoliciesOf } from '../rules/peer.js';
import { expandPrincipal, ownTrustDomains } from '../rules/trust-domains.js';
import type { ClientTls } from '../schemas/networking.js';
import { cluster, extension, httpOptions, type Message, socketAddress } from './config.js';
import { refuseDoubtsAbout } from './enforceable.js';
import { CompileError } from './error.js';
import { MESH_ALPN, meshClientTls, ordinaryClientTls } from './tls.js';

export interface ServiceCluster {
  readonly name: string;
  readonly cluster: Message;
}

/** What Envoy speaks to a service: TCP, HTTP/2, or the version of HTTP that it was spoken to in. */
type Speaks = 'tcp' | 'http2' | 'downstream';

interface Endpoint {
  readonly address: string;
  readonly port: number;
  readonly isPlaintext: boolean;
}

const SCHEME = 'spiffe://';
const PLAINTEXT = { transport: 'plaintext' };
const isMeshed = ({ labels }: Workload): boolean => labels[TLS_MODE] === 'istio';
const compiled = memoize((_service: Service) => new Map<string, ServiceCluster>());

/** Clients that follow the same DestinationRules share the result. */
export function serviceCluster(mesh: Mesh, client: Workload, via: Via, speaks: Speaks): ServiceCluster {
  const { service, servicePort } = via;
  const routes = virtualServiceOf(mesh, client, service);
  if (routes)
    throw new CompileError(routes, `routes calls from ${client.id}, and routes are not compiled for machines`);
  const name = `outbound|${servicePort.number}|${speaks}|${service.id}`;
  const key = [name, ...destinationRulesOf(mesh, client, service).map(({ resource }) => resource.id)].join(' ');
  const result = compiled(service).get(key) ?? { name, cluster: buildCluster(mesh, client, via, speaks, name) };
  compiled(service).set(key, result);
  return result;
}

function buildCluster(mesh: Mesh, client: Workload, via: Via, speaks: Speaks, name: string): Message {
  const { service, servicePort } = via;
  refuseDoubtsAbout(mesh, service);
  const rules = destinationRulesOf(mesh, client, service);
  const { tls, place = { resource: service.resource } } = clientPolicyOf(rules, servicePort.number);
  refuseDetours(rules);
  if (!tls) refuseUncheckedNames(service);
  const endpoints = endpointsOf(mesh, client, via, tls);
  const sni = tls?.sni || `outbound_.${servicePort.number}_._.${service.host}`;
  const alpn = speaks === 'tcp' ? MESH_ALPN.tcp : MESH_ALPN.http;
  const transport = (): Message =>
    tls?.mode === 'SIMPLE' || tls?.mode === 'MUTUAL'
      ? ordinaryClientTls(mesh.config, service, tls, place)
      : meshClientTls(mesh.config, serverIdentities(mesh, service, tls, place), sni, alpn);
  const raw = extension('envoy.transport_sockets.raw_buffer', 'transport_sockets.raw_buffer.v3.RawBuffer');

  return cluster(
    name,
    endpoints.map(({ address, port, isPlaintext }) => ({
      endpoint: { address: socketAddress(address, port) },
      metadata: isPlaintext ? { filter_metadata: { 'envoy.transport_socket_match': PLAINTEXT } } : undefined,
    })),
    {
      type: endpoints.every(({ address }) => isIP(address)) ? 'STATIC' : 'STRICT_DNS',
      dns_lookup_family: 'V4_PREFERRED',
      // An endpoint gets TLS unless it is marked.
      transport_socket: endpoints.every(({ isPlaintext }) => isPlaintext) ? undefined : transport(),
      transport_socket_matches: [{ name: 'plaintext', match: PLAINTEXT, transport_socket: raw }],
      ...(speaks !== 'tcp' && httpOptions(speaks)),
    },
  );
}

function refuseDetours(rules: readonly DestinationRule[]): void {
  for (const { resource, trafficPolicy } of rules)
    for (const field of ['tunnel', 'proxyProtocol'] as const)
      if (trafficPolicy?.[field] !== undefined)
        throw new CompileError(
          { resource, path: ['spec', 'trafficPolicy', field] },
          `has ${field}, which is not compiled for machines`,
        );
}

/** Auto mTLS never applies to such a service, so Istio would call it in plaintext, whoever answers. */
function refuseUncheckedNames({ resource, subjectAltNames, external, workloads, selector }: Service): void {
  const mayBeMeshed = workloads.some(isMeshed) || (workloads.length === 0 && !isEmpty(selector));
  if (subjectAltNames.length > 0 && (external || !mayBeMeshed))
    throw new CompileError(
      { resource, path: ['spec', 'subjectAltNames'] },
      'has subjectAltNames, but would be called in plaintext; give it a DestinationRule with a TLS mode',
    );
}

function endpointsOf(mesh: Mesh, client: Workload, via: Via, tls: ClientTls | undefined): Endpoint[] {
  const { service, servicePort } = via;
  if (resolvesItsHost(service))
    return [{ address: service.host, port: Number(servicePort.target), isPlaintext: !tls || tls.mode === 'DISABLE' }];
  return service.workloads.flatMap((server) => {
    const port = targetPortOf(servicePort, server);
    if (port === undefined) return [];
    const ways = peerPoliciesOf(mesh, server).map((peers) => sentToService(mesh, { client, server, port }, via, peers));
    const [transport, other] = unique(ways.map(({ transport }) => transport));
    const place = { resource: server.resource ?? service.resource };
    if (other) throw new CompileError(place, 'has competing PeerAuthentications that differ; keep one');
    if (transport === 'hbone')
      throw new CompileError(place, `is ambient, and ${client.id} has no HBONE to call it with`);
    const addresses = server.hostname ? [server.hostname] : server.addresses;
    return addresses.map((address) => ({ address, port, isPlaintext: transport === 'plaintext' }));
  });
}

/** A ServiceEntry with no endpoints of its own. */
function resolvesItsHost({ resource, workloads, selector, host }: Service): boolean {
  const { spec } = resource.value;
  const byDns = isFields(spec) && String(spec.resolution).startsWith('DNS') && !host.startsWith('*');
  return byDns && workloads.length === 0 && Object.keys(selector).length === 0;
}

/** Who may run a service. */
function serverIdentities(mesh: Mesh, service: Service, tls: ClientTls | undefined, place: Place): string[] {
  if (tls?.insecureSkipVerify)
    throw new CompileError(place, 'has insecureSkipVerify with ISTIO_MUTUAL, so any server would do; remove it');
  const meshed = service.workloads.filter(isMeshed);
  const listed = tls?.subjectAltNames ?? [];
  const names = listed.length > 0 ? listed : [...meshed.map(({ identity }) => identity), ...service.subjectAltNames];
  if (names.length === 0)
    throw new CompileError(place, `leaves open who may run ${service.host}; list their SPIFFE IDs in subjectAltNames`);
  const other = names.find((name) => !/^spiffe:\/\/[a-z0-9._-]+\/[^*]+$/.test(name));
  if (other) throw new CompileError(place, `has ${other} in subjectAltNames, where mTLS needs a whole SPIFFE ID`);
  if (listed.length > 0) return [...listed];
  const own = ownTrustDomains(mesh.config);
  const underAliases = (name: string): string[] =>
    own.includes(name.split('/')[2] ?? '')
      ? expandPrincipal(name.slice(SCHEME.length), own).map((principal) => SCHEME + principal)
      : [name];
  return unique(names.flatMap(underAliases)).sort();
}
