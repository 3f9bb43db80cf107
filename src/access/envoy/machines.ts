import { groupBy, memoize } from '../collections.js';
import { notFound } from '../lookup.js';
import type { Mesh, Workload } from '../model/mesh.js';
import { CompileError } from './error.js';

const entries = memoize(({ workloads }: Mesh) =>
  workloads.filter(({ resource }) => resource?.kind === 'WorkloadEntry'),
);
const byIdentity = memoize((mesh: Mesh) =>
  groupBy(
    entries(mesh).filter(({ dataplane }) => dataplane === 'sidecar'),
    ({ identity }) => identity,
  ),
);

/** The WorkloadEntries whose config the holder of a SPIFFE ID may have. */
export function machinesOf(mesh: Mesh, spiffeId: string): readonly Workload[] {
  return byIdentity(mesh).get(spiffeId) ?? [];
}

/** By `NAMESPACE/NAME`. */
export function machineNamed(mesh: Mesh, name: string): Workload {
  const machine = entries(mesh).find(({ id }) => id === name);
  if (machine) return machine;
  const unread = mesh.problems.find(
    ({ type, resource }) => type !== 'duplicate' && resource.id === `WorkloadEntry/${name}`,
  );
  if (unread) throw new CompileError(unread, `cannot be read: ${unread.message}`);
  throw notFound(
    'WorkloadEntry',
    name,
    entries(mesh).map(({ id }) => id),
  );
}
