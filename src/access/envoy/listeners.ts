import { extension, type Message, socketAddress } from './config.js';

/** Where Envoy listens. */
export interface Bound {
  readonly bind: string;
  readonly port: number;
}

export const formatBound = ({ bind, port }: Bound): string => `${bind.includes(':') ? `[${bind}]` : bind}:${port}`;

export function listener(direction: 'inbound' | 'outbound', bound: Bound, fields: Message): Message {
  return {
    name: `${direction}|${formatBound(bound)}`,
    address: socketAddress(bound.bind, bound.port),
    // Otherwise a second Envoy could take the same port without an error, and get half of its calls.
    enable_reuse_port: false,
    ...fields,
  };
}

/** As in Istio, a call may last for any time. */
export function route(cluster: string, fields?: Message): Message {
  return { match: { prefix: '/' }, route: { cluster, timeout: '0s', ...fields } };
}

export function httpProxy(
  name: string,
  hosts: readonly Message[],
  filters: readonly Message[],
  more?: Message,
): Message {
  return extension('http', 'filters.network.http_connection_manager.v3.HttpConnectionManager', {
    stat_prefix: name,
    route_config: { virtual_hosts: hosts, validate_clusters: false },
    http_filters: [...filters, extension('router', 'filters.http.router.v3.Router', { suppress_envoy_headers: true })],
    upgrade_configs: [{ upgrade_type: 'websocket' }],
    stream_idle_timeout: '0s',
    ...more,
  });
}

export function tcpProxy(name: string, cluster: string, more?: Message): Message {
  return extension('tcp', 'filters.network.tcp_proxy.v3.TcpProxy', { stat_prefix: name, cluster, ...more });
}
