import { TLS_MODE } from '../model/labels.js';
import type { Mesh, Place, Service, ServicePort, Workload } from '../model/mesh.js';
import { sidecarOf } from '../model/selection.js';
import { coversHost, isExportedTo } from '../model/services.js';
import { contains, parseCidr } from '../rules/cidr.js';
import { listed } from '../rules/inbound.js';
import { namespaceMode, type PeerPolicies, sidecarMode } from '../rules/peer.js';
import type { ClientTls } from '../schemas/networking.js';
import { clientPolicyOf, destinationRulesOf } from './destination-rules.js';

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
  if (client.dataplane === 'waypoint' && inMesh(server)) {
    const { tls } = via
      ? clientPolicyOf(destinationRulesOf(mesh, client, via.service), via.servicePort.number, via.subset)
      : {};
    const innerTls = tls?.mode === 'SIMPLE' || tls?.mode === 'MUTUAL';
    return { transport: 'hbone', because: 'a waypoint tunnels to every workload in the mesh', innerTls };
  }
  const own = client.resource && { resource: client.resource };
  if (!capturesOutbound(client, hop)) return plaintext('an annotation keeps this call from its sidecar', own);

  const hidden = via ? hiddenBecause(mesh, client, via) : { because: "the workload's own address is in no Service" };
  if (via && !hidden) return sentToService(mesh, hop, via, peers);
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
      because: `${service.resource.id} is not exported to its namespace`,
      place: { resource: service.resource },
    };
  const sidecar = sidecarOf(mesh, client);
  if (!sidecar?.egress.length) return undefined;
  const imports = (entry: string): boolean => {
    const [namespace = '', host = ''] = entry.split('/');
    return isExportedTo([namespace], client.namespace, service.namespace) && coversHost(host, service.host);
  };
  if (sidecar.egress.some(({ hosts, port }) => (!port || port === servicePort.number) && hosts.some(imports)))
    return undefined;
  const { resource } = sidecar;
  return { because: `${resource.id} does not import ${service.host}`, place: { resource, path: ['spec', 'egress'] } };
}

function capturesOutbound({ annotations, dataplane }: Workload, { via, server, port }: Hop): boolean {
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

export function sentToService(mesh: Mesh, { client, server, port }: Hop, via: Via, peers: PeerPolicies): Sent {
  const { service, servicePort, subset } = via;
  const { tls, place, erasedAt, passthrough } = clientPolicyOf(
    destinationRulesOf(mesh, client, service),
    servicePort.number,
    subset,
  );
  const choosesEndpoint = service.passthrough || passthrough;
  if (server.dataplane === 'ambient' && !choosesEndpoint)
    return { transport: 'hbone', because: 'Envoy tunnels to an ambient endpoint, whatever else is set' };
  if (tls) {
    const transport = ({ DISABLE: 'plaintext', ISTIO_MUTUAL: 'mtls', SIMPLE: 'tls', MUTUAL: 'tls' } as const)[tls.mode];
    return { transport, because: `${place?.resource.id} sets the TLS mode ${tls.mode}`, place, tls };
  }

  const plaintext = (because: string, at?: Place): Sent => {
    const erased = erasedAt ? `the port's settings in ${erasedAt.resource.id} replace its tls, and ` : '';
    return { transport: 'plaintext', because: erased + because, place: erasedAt ?? at };
  };
  const hasLabel = ({ labels }: Workload): boolean => labels[TLS_MODE] === 'istio';
  const own = { resource: service.resource };
  if (service.external) return plaintext(`${service.resource.id} is MESH_EXTERNAL`, own);
  if (!mesh.config.enableAutoMtls)
    return plaintext('the mesh config turns auto mTLS off', mesh.configSource && { resource: mesh.configSource });
  const inNamespace = namespaceMode(peers);
  if (inNamespace.mode === 'DISABLE')
    return plaintext(
      `${inNamespace.setBy?.resource.id} is DISABLE, which turns auto mTLS off for the whole namespace`,
      inNamespace.setBy,
    );
  if (server.dataplane === 'ambient')
    return plaintext(`clients of ${service.resource.id} choose the endpoint, and Envoy then does not tunnel`, own);
  if (!hasLabel(server)) {
    const why =
      server.dataplane === 'sidecar' ? `is labelled ${TLS_MODE}=${server.labels[TLS_MODE]}` : 'has no sidecar';
    return plaintext(`the server ${why}`, server.resource && { resource: server.resource });
  }
  if (choosesEndpoint) {
    const unmeshed = service.workloads.find((workload) => !hasLabel(workload));
    if (unmeshed)
      return plaintext(`clients of ${service.resource.id} choose the endpoint, and ${unmeshed.id} has no sidecar`, own);
    return {
      transport: 'mtls',
      because: `auto mTLS looks at no port's mode where clients choose the endpoint, as for ${service.resource.id}`,
      place: own,
    };
  }
  const { mode, setBy } = sidecarMode(peers, port);
  if (mode === 'DISABLE') return plaintext(`auto mTLS follows ${setBy?.resource.id}, which is DISABLE`, setBy);
  return { transport: 'mtls', because: 'auto mTLS sees that the server has a sidecar' };
}
