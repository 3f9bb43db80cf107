import type { Choices } from './choices.js';
import { randomClaims } from './tokens.js';
import type { Service, Topology, Workload } from './topology.js';

const PATHS = [
  ...['/', '/admin', '/admin', '/admin/', '/admin/users', '/administer', '/Admin', '/admin?debug=1'],
  ...['/api/v1/items', '/api/v1/items', '/api/v1/old/items', '/api/', '/api', '/api/v1/items?all'],
  ...['//admin', '/api/../admin', '/api/%2e%2e/admin', '/%61dmin', '/admin%2Fusers', '/api//items', '/admin\\users'],
];

export interface Request {
  method: string;
  path: string;
  host: string;
  headers: Record<string, string>;
  /** Of a valid token, sent as `Authorization: Bearer`. */
  claims?: Record<string, unknown>;
}

export interface Call {
  from: Workload;
  to: Service;
  port: number;
  /** Absent when the client speaks something other than HTTP. */
  request?: Request;
}

function randomRequest(random: Choices, { name, namespace, host }: Service, port: number): Request {
  return {
    method: random.pick(['GET', 'GET', 'POST', 'PUT', 'DELETE']),
    path: random.pick(PATHS),
    // Always a name of the Service, because a sidecar routes by it.
    host: random.pick([host, host, `${host}:${port}`, `${name}.${namespace}`, `${name}.${namespace}:${port}`]),
    headers: {
      ...random.maybe(0.6, () => ({ 'x-team': random.pick(['red', 'blue', 'green']) })),
      ...random.maybe(0.15, () => ({ 'x-forwarded-for': random.pick(['192.0.2.7', '192.0.2.7, 10.1.0.9']) })),
    },
    claims: random.maybe(0.5, () => randomClaims(random)),
  };
}

export function randomCall(random: Choices, { workloads, services }: Topology): Call {
  const to = random.pick(services);
  const from = random.pick(workloads.filter((workload) => !to.backends.includes(workload)));
  const { port, protocol } = random.pick(to.ports);
  const http = protocol ? ['http', 'http2', 'grpc'].includes(protocol) : random.chance(0.7);
  return { from, to, port, request: http ? randomRequest(random, to, port) : undefined };
}
