import type { Connection } from './connection.js';
import { filterChainOf, inspect } from './filter-chain.js';
import { type Passage, runFilters } from './filters.js';
import type { Attributes } from './rbac.js';
import { acceptsPeer } from './upstream.js';

// One connection through one Envoy's listeners.

const named = ({ listeners }, name: string) => listeners.find((listener) => listener.name === name);

/** `tls` is what is left around the payload, and `peer` the identity that the listener authenticated. */
export type Received = Passage & Pick<Connection, 'tls'> & { peer?: string };

function receive(config, listener, identity: string, connection: Connection): Received {
  const { source, destination, request, tunnelPeer } = connection;
  const chain = listener && filterChainOf(listener, connection);
  if (!chain) return { refusal: 'fails' };

  const context = chain.transportSocket?.typedConfig.commonTlsContext;
  const authenticated = context && connection.tls?.identity;
  if (context && !(authenticated && acceptsPeer(context, authenticated) && connection.tls.accepts(identity))) {
    return { refusal: 'fails' };
  }
  const tls = context ? undefined : connection.tls;
  const peer = tunnelPeer ?? authenticated;
  const attributes: Attributes = {
    destination,
    // Behind a tunnel is an internal listener. `original_dst` restores its remote address, but not its direct one.
    directRemoteIp: tunnelPeer ? undefined : source,
    remoteIp: source,
    sni: context ? connection.tls.sni : inspect(listener, connection).sni,
    authenticated,
    filterState: { 'io.istio.peer_principal': peer },
    metadata: {},
  };
  return { ...runFilters(chain.filters, config.routes, attributes, request, tls !== undefined), tls, peer };
}

/** From a sidecar's own application. */
export function outbound(config, identity: string, connection: Connection) {
  const { ip, port } = connection.destination;
  const on = (wanted: string) =>
    config.listeners.find(({ address, additionalAddresses = [] }) =>
      [address, ...additionalAddresses.map((each) => each.address)].some(
        (each) => each?.socketAddress?.address === wanted && each.socketAddress.portValue === port,
      ),
    );
  return receive(config, on(ip) ?? on('0.0.0.0') ?? named(config, 'virtualOutbound'), identity, connection);
}

/** From the network, to a sidecar or a waypoint. */
export function inbound(config, identity: string, connection: Connection): Received {
  if (!connection.tunnelPeer) return receive(config, named(config, 'virtualInbound'), identity, connection);
  const tunnel = named(config, 'connect_terminate')?.filterChains[0];
  if (!tunnel || !acceptsPeer(tunnel.transportSocket.typedConfig.commonTlsContext, connection.tunnelPeer)) {
    return { refusal: 'fails' };
  }
  if (JSON.stringify(tunnel.filters).includes('.rbac'))
    throw new Error('the oracle expects no policy on the tunnel itself');
  return receive(config, named(config, 'main_internal'), identity, connection);
}
