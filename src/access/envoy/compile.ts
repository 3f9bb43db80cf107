import { uniqueBy } from '../collections.js';
import type { Mesh, Workload } from '../model/mesh.js';
import type { EnvoyConfig } from './config.js';
import { refuseUnenforceable } from './enforceable.js';
import { compileInbound } from './inbound.js';
import type { Keys } from './jwt.js';
import { compileOutbound } from './outbound.js';
import { portsOf } from './sidecar.js';

/** One machine's policy as Envoy's resources. What cannot be enforced as it is written throws a `CompileError`. */
export function compileWorkload(mesh: Mesh, workload: Workload, keys: Keys = new Map()): EnvoyConfig {
  const { resource } = workload;
  if (resource?.kind !== 'WorkloadEntry') throw new Error(`${workload.id} is not a WorkloadEntry`);
  refuseUnenforceable(mesh, workload);
  const { ingress, egress } = portsOf(mesh, workload, { resource });
  const inbound = compileInbound(mesh, workload, ingress, keys);
  const outbound = egress.map((port) => compileOutbound(mesh, workload, port));
  return {
    listeners: [...inbound.listeners, ...outbound.map(({ listener }) => listener)],
    clusters: uniqueBy([...inbound.clusters, ...outbound.flatMap(({ clusters }) => clusters)], ({ name }) => name),
    httpFilters: inbound.httpFilters,
  };
}
