import { groupBy, memoize, memoizeIn } from '../collections.js';
import type { Mesh, Workload } from '../model/mesh.js';
import { type Condition, type Match, matchesIn } from '../rules/condition.js';
import { asGlob, fits, type Pattern } from '../rules/pattern.js';

export const workloadsByNamespace = memoize(({ workloads }: Mesh) => groupBy(workloads, ({ namespace }) => namespace));
const workloadsByAccount = memoize(({ workloads }: Mesh) => groupBy(workloads, ({ serviceAccount }) => serviceAccount));
const foundFor = memoizeIn((_mesh: Mesh, _key: string): { workloads?: readonly Workload[] } => ({}));

/** The workloads whose identity, if they had one, or whose address fits a pattern. */
export function callersFitting(mesh: Mesh, attribute: Match['attribute'], pattern: Pattern): readonly Workload[] {
  const found = foundFor(mesh, attribute + JSON.stringify(pattern));
  if (attribute === 'source.principal')
    found.workloads ??= candidates(mesh, pattern).filter(({ identity }) => fits(pattern, identity));
  else if (attribute === 'source.namespace')
    found.workloads ??= [...workloadsByNamespace(mesh)].flatMap(([namespace, workloads]) =>
      fits(pattern, namespace) ? workloads : [],
    );
  else if (attribute === 'source.ip' || attribute === 'remote.ip')
    found.workloads ??= mesh.workloads.filter(({ addresses }) => addresses.some((address) => fits(pattern, address)));
  return found.workloads ?? [];
}

/** Nearly every pattern spells out an account or a namespace, which saves trying it on the whole mesh. */
function candidates(mesh: Mesh, pattern: Pattern): readonly Workload[] {
  const [, account] = /\/sa\/([^/*]+)$/.exec(asGlob(pattern)) ?? [];
  const [, namespace] = /\/ns\/([^/*]+)\//.exec(asGlob(pattern)) ?? [];
  const byAccount = account ? (workloadsByAccount(mesh).get(account) ?? []) : mesh.workloads;
  const byNamespace = namespace ? (workloadsByNamespace(mesh).get(namespace) ?? []) : mesh.workloads;
  return byAccount.length < byNamespace.length ? byAccount : byNamespace;
}

/** The workloads that a condition's identity patterns name. They may be a whole mesh, so ask only for as many as needed. */
export function* callersNamedIn(mesh: Mesh, condition: Condition): Generator<Workload> {
  for (const { attribute, patterns } of matchesIn(condition))
    if (attribute === 'source.principal' || attribute === 'source.namespace')
      for (const pattern of patterns) yield* callersFitting(mesh, attribute, pattern);
}
