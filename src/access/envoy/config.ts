/** One of Envoy's messages, as JSON. A field that is undefined is not set. */
export type Message = Readonly<Record<string, unknown>>;

/** All that one machine's Envoy does. It holds no path of the agent's, so it can be compiled anywhere. */
export interface EnvoyConfig {
  readonly listeners: readonly Message[];
  readonly clusters: readonly Message[];
  /** The policy of every inbound HTTP port. The listeners have `POLICY_SLOT` where it goes. */
  readonly httpFilters: readonly Message[];
}

export const POLICY_SLOT = { name: 'policy' };
export const SDS_CLUSTER = 'sds';

export const typeUrl = (type: string): string => `type.googleapis.com/envoy.${type}`;

/** `type` is the part of the message's name after `envoy.extensions.` */
export function typed(type: string, fields: Message = {}): Message {
  return { '@type': typeUrl(`extensions.${type}`), ...fields };
}

export function extension(name: string, type: string, fields?: Message): Message {
  return { name, typed_config: typed(type, fields) };
}

/** It accepts nothing, even on a connection that is still open. */
export const EMPTY_CONFIG: EnvoyConfig = {
  listeners: [],
  clusters: [],
  httpFilters: [extension('allow', 'filters.http.rbac.v3.RBAC', { rules: { action: 'ALLOW' } })],
};

export function socketAddress(address: string, port: number): Message {
  return { socket_address: { address, port_value: port } };
}

/** `downstream` is whichever version the client spoke. */
export function httpOptions(version: 'http2' | 'downstream'): Message {
  const type = 'upstreams.http.v3.HttpProtocolOptions';
  const options =
    version === 'http2'
      ? { explicit_http_config: { http2_protocol_options: {} } }
      : { use_downstream_protocol_config: { http_protocol_options: {}, http2_protocol_options: {} } };
  return { typed_extension_protocol_options: { [`envoy.extensions.${type}`]: typed(type, options) } };
}

/** Envoy's default is 1,024 of each. Istio lifts it. */
const UNLIMITED = Object.fromEntries(
  ['connections', 'pending_requests', 'requests', 'retries'].map((what) => [`max_${what}`, 2 ** 32 - 1]),
);

export function cluster(name: string, endpoints: readonly Message[], fields?: Message): Message {
  return {
    name,
    connect_timeout: '10s',
    circuit_breakers: { thresholds: [UNLIMITED] },
    load_assignment: { cluster_name: name, endpoints: [{ lb_endpoints: endpoints }] },
    ...fields,
  };
}
