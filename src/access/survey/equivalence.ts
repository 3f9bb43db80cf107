import { addTo, groupBy, unique } from '../collections.js';
import { admission } from '../evaluate/authorize.js';
import type { Target } from '../evaluate/call.js';
import { callersFitting } from '../evaluate/callers.js';
import { destinationRulesFor, virtualServicesFor } from '../evaluate/destination-rules.js';
import type { Mesh, Service, Workload } from '../model/mesh.js';
import { waypointOf } from '../model/waypoints.js';
import { type Chain, chainOf } from '../rules/chain.js';
import { matchesIn } from '../rules/condition.js';
import { clientTraits } from './population.js';

/** A mesh, and the same callers, in the same order, as they are in it. */
export interface Side {
  readonly mesh: Mesh;
  readonly callers: readonly Workload[];
}

/**
 * Sorts callers into classes that a target cannot tell apart, so that one of each class can be judged for all.
 * The function that it returns takes the target as it is on each side, and gives each caller's class.
 */
export function classifier(sides: readonly Side[]): (targets: readonly (Target | undefined)[]) => Int32Array {
  const count = sides[0]?.callers.length ?? 0;
  const traitsOf = (index: number): string =>
    sides
      .map(({ mesh, callers }) => {
        const caller = callers[index] as Workload;
        // A supposed caller is in no index of the mesh's workloads, so it is a class by itself.
        return caller.resource ? clientTraits(mesh, caller) : caller.id;
      })
      .join();
  const base = new Int32Array(count);
  const byTraits = [...groupBy(base.keys(), traitsOf).values()];
  for (const [id, members] of byTraits.entries()) for (const index of members) base[index] = id;
  const splitters = sides.map(splitterOf);

  return (targets) => {
    const classes = base.slice();
    let next = byTraits.length;
    for (const [side, target] of targets.entries())
      for (const members of target ? (splitters[side]?.(target) ?? []) : []) {
        const renamed = new Map<number, number>();
        for (const index of members) {
          const old = classes[index] as number;
          if (!renamed.has(old)) renamed.set(old, next++);
          classes[index] = renamed.get(old) as number;
        }
      }
    return classes;
  };
}

/** Gives the sets of callers that something on the way to a target singles out. */
function splitterOf({ mesh, callers }: Side): (target: Target) => Iterable<number>[] {
  const byId = new Map<string, number[]>();
  for (const [index, { id }] of callers.entries()) addTo(byId, id, index);
  const byNamespace = groupBy(callers.keys(), (index) => callers[index]?.namespace);
  // Pods of one controller that differ, as during a rollout, are few, so each is simply set apart.
  const namesakes = [...byId.values()]
    .filter(({ length }) => length > 1)
    .flatMap((indexes) => indexes.map((index) => [index]));
  const byHost = groupBy(mesh.services, ({ host }) => host);

  return (target) => {
    const routed = (service: Service): Service[] =>
      virtualServicesFor(mesh, service).flatMap(({ destinations }) =>
        destinations.flatMap(({ host = '' }) => byHost.get(host) ?? []),
      );
    const services = 'service' in target ? unique([target.service, ...routed(target.service)]) : [];
    const servers = 'service' in target ? services.flatMap(({ workloads }) => workloads) : [target.workload];
    const namespaces = services.flatMap((service) =>
      [service, ...destinationRulesFor(mesh, service), ...virtualServicesFor(mesh, service)].flatMap(
        ({ resource, exportTo }) => [resource.namespace, ...exportTo],
      ),
    );
    const matches = unique(
      [...services, ...servers]
        .flatMap((each) => chainsBefore(mesh, each))
        .flatMap((chain) => matchesIn(admission(chain))),
    );
    const fitting = matches.map(
      ({ attribute, patterns }) =>
        new Set(
          patterns
            .flatMap((pattern) => callersFitting(mesh, attribute, pattern))
            .flatMap(({ id }) => byId.get(id) ?? []),
        ),
    );
    return [...unique(namespaces).map((namespace) => byNamespace.get(namespace) ?? []), ...fitting, ...namesakes];
  };
}

/** The HTTP chain has every condition that the TCP one has. */
function chainsBefore(mesh: Mesh, user: Service | Workload): Chain[] {
  const use = waypointOf(mesh, user);
  const atWaypoint =
    use?.status === 'used' ? [chainOf(mesh, use.waypoint, 'http', 'host' in user ? user : undefined)] : [];
  if ('host' in user || user.dataplane === 'none') return atWaypoint;
  return [...atWaypoint, chainOf(mesh, user, user.dataplane === 'ambient' ? 'ztunnel' : 'http')];
}
