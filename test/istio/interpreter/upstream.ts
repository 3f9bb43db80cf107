import type { Address, Tls } from './connection.js';
import { stringMatches } from './matchers.js';

// Where a cluster sends a connection, and in what.

/** Whether a TLS context takes a peer's certificate. Every certificate in the mesh chains to its root. */
export function acceptsPeer({ combinedValidationContext }, identity: string) {
  const { matchSubjectAltNames: names = [] } = combinedValidationContext?.defaultValidationContext ?? {};
  return names.length === 0 || names.some((matcher) => stringMatches(matcher, identity));
}

function tlsOf(socket, identity: string, alpn: string[] | undefined): Tls | undefined {
  const { transportSocket: inner, commonTlsContext: common, sni } = socket?.typedConfig ?? {};
  if (inner) return tlsOf(inner, identity, alpn);
  return (
    common && {
      alpn: alpn ?? common.alpnProtocols ?? [],
      sni,
      identity: common.tlsCertificateSdsSecretConfigs ? identity : undefined,
      accepts: (server) => acceptsPeer(common, server),
    }
  );
}

function socketFor({ transportSocketMatches = [], transportSocket }, labels = {}) {
  const fits = ({ match = {} }) => Object.entries(match).every(([key, value]) => labels[key] === value);
  return transportSocketMatches.find(fits)?.transportSocket ?? transportSocket;
}

function addressOf({ endpoint: { address }, metadata }) {
  if (address.socketAddress) return { ip: address.socketAddress.address, port: address.socketAddress.portValue };
  const { local, waypoint } = metadata.filterMetadata['envoy.filters.listener.original_dst'];
  if (waypoint) throw new Error('the oracle expects only ztunnel to send to a waypoint');
  const [ip, port] = local.split(':');
  return { ip, port: Number(port) };
}

export interface Upstream {
  destination: Address;
  /** Inside HBONE. */
  tunnelled: boolean;
  tls?: Tls;
}

/** One for each endpoint. `alpn` is what a filter asks for in place of the cluster's own. */
export function upstreamsOf(
  config,
  name: string,
  sender: { identity: string; original: Address; alpn?: string[] },
): Upstream[] {
  // A waypoint's way to a pod that was called by its address.
  if (name === 'encap') return [{ destination: sender.original, tunnelled: true }];
  const cluster = config.clusters.find((each) => each.name === name);
  if (!cluster) return [];
  const alpn = cluster.metadata?.filterMetadata?.istio?.alpn_override === 'false' ? undefined : sender.alpn;
  const tls = (labels?: object) => tlsOf(socketFor(cluster, labels), sender.identity, alpn);
  if (cluster.type === 'ORIGINAL_DST') return [{ destination: sender.original, tunnelled: false, tls: tls() }];
  const assignment = cluster.loadAssignment ?? config.endpoints.find(({ clusterName }) => clusterName === name);
  return (assignment?.endpoints ?? [])
    .flatMap(({ lbEndpoints = [] }) => lbEndpoints)
    .map((endpoint) => ({
      destination: addressOf(endpoint),
      tunnelled: 'envoyInternalAddress' in endpoint.endpoint.address,
      tls: tls(endpoint.metadata?.filterMetadata?.['envoy.transport_socket_match']),
    }));
}
