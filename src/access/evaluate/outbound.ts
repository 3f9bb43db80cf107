import { TLS_MODE } from '../model/labels.js';
import type { Mesh, Place, Service, ServicePort, Workload } from '../model/mesh.js';
import { isMachine, sidecarOf } from '../model/selection.js';
import { coversHost, isExportedTo } from '../model/services.js';
import { contains, parseCidr } from '../rules/cidr.js';
import { listed } from '../rules/inbound.js';
import { namespaceMode, type PeerPolicies, sidecarMode } from '../rules/peer.js';
import type { ClientTls } from '../schemas/networking.js';
import { type ClientPolicy, clientPolicyOf, destinationRulesOf } from './destination-rules.js';

/** The Service through which a call is made. */
export interface Via {
  readonly service: Service;
  readonly servicePort: ServicePort;
  readonly subset?: string;
}

/** One connection, from a client to one port of one workload. */
export interface Hop {
  readonly client: Workload;
  readonly server: Workload;
  readonly port: number;
  /** Without it, the client dials the workload's own address. */
  readonly via?: Via;
}

/** What a client puts on the wire, and why. */
export interface Sent {
  /** `hbone` is ambient's mTLS tunnel. `tls` is ordinary TLS, without the mesh's certificates. */
  readonly transport: 'plaintext' | 'mtls' | 'hbone' | 'tls' | 'nothing';
  readonly because: string;
  readonly place?: Place;
  readonly tls?: ClientTls;
  /** The tunnel carries ordinary TLS. */
  readonly innerTls?: boolean;
}

const TRANSPORTS = { DISABLE: 'plaintext', ISTIO_MUTUAL: 'mtls', SIMPLE: 'tls', MUTUAL: 'tls' } as const;

const inMesh = ({ dataplane }: Workload): boolean => dataplane === 'sidecar' || dataplane === 'ambient';

export function sentOn(mesh: Mesh, hop: Hop, peers: PeerPolicies): Sent {
  const { client, server, via } = hop;
  const plaintext = (because: string, place?: Place): Sent => ({ transport: 'plaintext', because, place });
  if (client.dataplane === 'none') return plaintext('it is outside the mesh');
  if (client.dataplane === 'ambient') {
    const isTunnelled = inMesh(server) || server.dataplane === 'waypoint';
    return isTunnelled
      ? { transport: 'hbone', because: 'ztunnel tunnels to every workload in the mesh' }
      : plaintext('ztunnel has no tunnel to the server');
  }
  if (client.dataplane === 'waypoint') return sentByWaypoint(mesh, hop);
  const own = client.resource && { resource: client.resource };
  if (!capturesOutbound(client, hop)) return plaintext('an annotation keeps this call from its sidecar', own);

  const hidden = via ? hiddenBecause(mesh, client, via) : { because: "the workload's own address is in no Service" };
  if (via && !hidden) return sentToService(mesh, hop, via, peers);
  if (isMachine(mesh, client))
    return plaintext(`${hidden?.because}, so the call does not go through its proxy`, hidden?.place);
  const sidecar = sidecarOf(mesh, client);
  const registryOnly = sidecar?.registryOnly ?? mesh.config.outboundTrafficPolicy.mode === 'REGISTRY_ONLY';
  const { because = '', place } = hidden ?? {};
  if (registryOnly || client.dataplane !== 'sidecar')
    return {
      transport: 'nothing',
      because: `${because}, and its proxy reaches only the services that it knows`,
      place,
    };
  return plaintext(`${because}, so its proxy passes the call through as it is`, place);
}

/** Why a client's proxy does not know of a service, if it does not. */
export function hiddenBecause(
  mesh: Mesh,
  client: Workload,
  { service, servicePort }: Via,
): { because: string; place?: Place } | undefined {
  if (client.dataplane !== 'waypoint' && !isExportedTo(service.exportTo, service.namespace, client.namespace))
    return {
      because: `${service.resource.id} is ${service.exportTo.length > 0 ? 'not exported to its namespace' : 'in a namespace that discoverySelectors leave out'}`,
      place: { resource: service.resource },
    };
  const sidecar = sidecarOf(mesh, client);
  // A machine's proxy takes only the calls that are made to its own ports.
  const needsPort = isMachine(mesh, client);
  if (!sidecar || (sidecar.egress.length === 0 && !needsPort)) return undefined;
  const imports = (entry: string): boolean => {
    const [namespace = '', host = ''] = entry.split('/');
    return isExportedTo([namespace], client.namespace, service.namespace) && coversHost(host, service.host);
  };
  if (
    sidecar.egress.some(({ hosts, port }) => (port ? port === servicePort.number : !needsPort) && hosts.some(imports))
  )
    return undefined;
  const { resource } = sidecar;
  return { because: `${resource.id} does not import ${service.host}`, place: { resource, path: ['spec', 'egress'] } };
}

export function capturesOutbound({ annotations, dataplane }: Workload, { via, server, port }: Hop): boolean {
  if (dataplane !== 'sidecar') return true;
  const setting = (name: string): string | undefined => annotations[`traffic.sidecar.istio.io/${name}`];
  const dialled = String(via?.servicePort.number ?? port);
  if (listed(setting('excludeOutboundPorts')).includes(dialled)) return false;
  const [address] = (via?.service ?? server).addresses;
  const isIn = (ranges: string | undefined): boolean =>
    listed(ranges)
      .map(parseCidr)
      .some((range) => range && address && contains(range, address));
  if (isIn(setting('excludeOutboundIPRanges'))) return false;
  const included = setting('includeOutboundIPRanges') ?? '*';
  if (included === '*' || listed(setting('includeOutboundPorts')).includes(dialled)) return true;
  // Such ranges are set to the cluster's own, so a Service of unknown address is taken to be in them.
  return address ? isIn(included) : included !== '';
}

/** Of a DestinationRule's TLS, a waypoint heeds only what is meant for the application. */
function sentByWaypoint(mesh: Mesh, { client, server, via }: Hop): Sent {
  const { tls, place } = via
    ? clientPolicyOf(destinationRulesOf(mesh, client, via.service), via.servicePort.number, via.subset)
    : {};
  const innerTls = tls?.mode === 'SIMPLE' || tls?.mode === 'MUTUAL';
  if (inMesh(server))
    return { transport: 'hbone', because: 'a waypoint tunnels to every workload in the mesh', innerTls };
  if (innerTls) return { transport: 'tls', because: `${place?.resource.id} sets the TLS mode ${tls.mode}`, place, tls };
  return { transport: 'plaintext', because: 'the waypoint has no tunnel to the server' };
}

export function sentToService(mesh: Mesh, hop: Hop, { service, servicePort, subset }: Via, peers: PeerPolicies): Sent {
  const policy = clientPolicyOf(destinationRulesOf(mesh, hop.client, service), servicePort.number, subset);
  const { tls, place } = policy;
  if (hop.server.dataplane === 'ambient' && !service.passthrough && !policy.passthrough)
    return { transport: 'hbone', because: 'Envoy tunnels to an ambient endpoint, whatever else is set' };
  if (!tls) return autoMtls(mesh, hop, service, policy, peers);
  return {
    transport: TRANSPORTS[tls.mode],
    because: `${place?.resource.id} sets the TLS mode ${tls.mode}`,
    place,
    tls,
  };
}

/** It is decided first for the whole service, and then, unless clients choose the endpoint, for each endpoint. */
function autoMtls(
  { config, configSource }: Mesh,
  { server, port }: Hop,
  service: Service,
  { erased, passthrough }: ClientPolicy,
  peers: PeerPolicies,
): Sent {
  const erasure = erased && `the port's own settings in ${erased.place.resource.id} have no tls`;
  function plaintext(because: string, place?: Place): Sent {
    if (erased?.tls.mode !== 'ISTIO_MUTUAL') return { transport: 'plaintext', because, place };
    return { transport: 'plaintext', because: `${erasure}, and ${because}`, place: erased.place };
  }
  const own = { resource: service.resource };
  const inNamespace = namespaceMode(peers);
  if (service.external) return plaintext(`${own.resource.id} is MESH_EXTERNAL`, own);
  if (!config.enableAutoMtls)
    return plaintext('the mesh config turns auto mTLS off', configSource && { resource: configSource });
  if (inNamespace.mode === 'DISABLE')
    return plaintext(
      `${inNamespace.setBy?.resource.id} is DISABLE, which turns auto mTLS off for the whole namespace`,
      inNamespace.setBy,
    );

  const lacksLabel = ({ labels }: Workload): boolean => labels[TLS_MODE] !== 'istio';
  if (service.passthrough || passthrough) {
    const unmeshed = service.workloads.find(lacksLabel);
    const choosing = `clients of ${own.resource.id} choose the endpoint`;
    if (unmeshed) return plaintext(`${choosing}, and ${unmeshed.id} has no sidecar`, own);
    return { transport: 'mtls', because: `${choosing}, so auto mTLS looks at no port's mode`, place: own };
  }
  if (erased) {
    const transport = erased.tls.mode === 'ISTIO_MUTUAL' ? 'mtls' : 'plaintext';
    return {
      transport,
      because: `${erasure}, so auto mTLS goes by the rule's mode ${erased.tls.mode}`,
      place: erased.place,
    };
  }
  if (lacksLabel(server)) {
    const why =
      server.dataplane === 'sidecar' ? `is labelled ${TLS_MODE}=${server.labels[TLS_MODE]}` : 'has no sidecar';
    return plaintext(`the server ${why}`, server.resource && { resource: server.resource });
  }
  const { mode, setBy } = sidecarMode(peers, port);
  if (mode === 'DISABLE') return plaintext(`auto mTLS follows ${setBy?.resource.id}, which is DISABLE`, setBy);
  return { transport: 'mtls', because: 'auto mTLS sees that the server has a sidecar' };
}
