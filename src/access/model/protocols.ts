import type { Protocol } from './mesh.js';

const HTTP = ['http', 'http2', 'http_proxy', 'grpc', 'grpc-web', 'kubernetes.io/h2c', 'kubernetes.io/ws'];
const TCP = ['tcp', 'tls', 'https', 'mongo', 'mysql', 'redis', 'kubernetes.io/wss'];
const NEVER_SNIFFED_PORTS = [25, 53, 3306, 27017];

/** From a protocol as Istio's own kinds name it. */
export function protocolNamed(name: string): Protocol {
  if (HTTP.includes(name.toLowerCase())) return 'http';
  return TCP.includes(name.toLowerCase()) ? 'tcp' : 'auto';
}

/** From a Service port's `appProtocol`, or else its name. */
export function protocolOfServicePort(port: number, name: string): Protocol {
  const protocol = protocolNamed(name.split('-')[0] ?? '');
  return protocol === 'auto' && NEVER_SNIFFED_PORTS.includes(port) ? 'tcp' : protocol;
}

/** Whether the server greets the client, as far as a port's number and names tell. */
export function isServerFirst(protocol: Protocol, ports: readonly unknown[], names: string): boolean {
  if (protocol === 'http' || /export|metric|admin|monitor|smtps/i.test(names)) return false;
  return ports.some((port) => port === 25 || port === 3306) || /\b(mysql|mariadb|smtp|ftp)\b/i.test(names);
}
