import { UsageError } from '../runtime/errors.js';
import { groupBy, unique } from './collections.js';
import { judgeCall, type Target } from './evaluate/call.js';
import { failure, type Outcome } from './evaluate/outcome.js';
import { type Call, explainCall, type Reason } from './explain.js';
import type { Mesh, Workload } from './model/mesh.js';
import { supposedCaller } from './model/workloads.js';
import { type Access, accessOf } from './survey/access.js';
import { compare, type Effect } from './survey/compare.js';
import { classifier } from './survey/equivalence.js';
import { abbreviator, absentCallers, callersOf, isLong, targetsOf } from './survey/population.js';

export interface Difference {
  readonly changes: readonly Change[];
  /** Callers that are on only one side, and so are not compared. */
  readonly addedCallers: readonly string[];
  readonly removedCallers: readonly string[];
}

/** The same change to the calls from each of some callers to each of some targets. */
export interface Change {
  readonly effect: Effect;
  /** Names, and `NAMESPACE/*` for all the callers of a namespace. `*` is everyone who is not in `except`. */
  readonly from: readonly string[];
  readonly except?: readonly string[];
  readonly to: readonly string[];
  /** Null where the target does not exist. */
  readonly before: Access | null;
  readonly after: Access | null;
  readonly example: Call;
  /** What decides the example now. */
  readonly reason?: Reason;
}

type Found = Omit<Change, 'from' | 'to' | 'reason'> & { readonly from: string[] };

const ORDER: readonly Effect[] = ['breaks', 'opens', 'uncertain', 'loses-mtls', 'gains-mtls'];

/**
 * Which calls a change opens or breaks.
 *
 * @example diffMeshes(await readMesh(['mesh/']), await readMesh(['mesh/', 'strict.yaml'])).changes
 */
export function diffMeshes(before: Mesh, after: Mesh): Difference {
  const meshes = [before, after];
  const [oldCallers, newCallers] = [callersOf(before), callersOf(after)];
  const [oldTargets, newTargets] = [targetsOf(before), targetsOf(after)];
  if (oldTargets.size + newTargets.size === 0)
    throw new UsageError(
      'neither side has a Service or a workload with a port, so there are no calls to compare; give the workloads with the policies',
    );
  const names = [...[...newCallers.keys()].filter((name) => oldCallers.has(name)), ...absentCallers(meshes)];
  const sides = [oldCallers, newCallers].map((known, side) => ({
    mesh: meshes[side] as Mesh,
    callers: names.map((name) => known.get(name) ?? supposedCaller(name)),
  }));
  const classify = classifier(sides);

  function changesTo(to: string, targets: readonly (Target | undefined)[]): Found[] {
    const found = new Map<string, Found>();
    function changesFor(index: number): Found[] {
      const [old, current] = sides.map(({ mesh, callers }, side): Outcome | undefined => {
        const target = targets[side];
        return target && judgeCall({ mesh, request: {} }, callers[index] as Workload, target);
      });
      return compare(old ?? failure(), current ?? failure()).map(({ effect, request }) => {
        const summary = { effect, before: old ? accessOf(old) : null, after: current ? accessOf(current) : null };
        const key = JSON.stringify(summary);
        if (!found.has(key))
          found.set(key, { ...summary, from: [], example: { from: names[index] as string, to, ...request } });
        return found.get(key) as Found;
      });
    }
    const byClass: Found[][] = [];
    classify(targets).forEach((id, index) => {
      byClass[id] ??= changesFor(index);
      for (const { from } of byClass[id]) from.push(names[index] as string);
    });
    return [...found.values()];
  }

  const abbreviate = abbreviator(names);
  function shortened(from: readonly string[]): Pick<Change, 'from' | 'except'> {
    if (!isLong(from) || from.length <= names.length / 2) return { from: abbreviate(from) };
    const listed = new Set(from);
    return { from: ['*'], except: abbreviate(names.filter((name) => !listed.has(name))) };
  }

  const perTarget = unique([...newTargets.keys(), ...oldTargets.keys()]).flatMap((to) =>
    changesTo(to, [oldTargets.get(to), newTargets.get(to)]).map((change) => ({ ...change, ...shortened(change.from) })),
  );
  const alike = groupBy(perTarget, ({ example: _, ...change }) => JSON.stringify(change));
  const changes = [...alike.values()].map((group): Change => {
    const { effect, from, except, before: old, after: current, example } = group[0] as (typeof perTarget)[number];
    const to = group.map((each) => each.example.to);
    return {
      effect,
      from,
      except,
      to,
      before: old,
      after: current,
      example,
      reason: current ? reasonFor(after, example, effect) : undefined,
    };
  });
  return {
    changes: changes.sort((a, b) => ORDER.indexOf(a.effect) - ORDER.indexOf(b.effect)),
    addedCallers: [...newCallers.keys()].filter((name) => !oldCallers.has(name)),
    removedCallers: [...oldCallers.keys()].filter((name) => !newCallers.has(name)),
  };
}

function reasonFor(mesh: Mesh, example: Call, effect: Effect): Reason | undefined {
  const { reasons, decidedBy, nearestMiss } = explainCall(mesh, example);
  if (effect.endsWith('mtls')) return reasons.find(({ stage }) => stage === 'client');
  // With no proxy at the server, no rule decides.
  return nearestMiss ?? decidedBy ?? reasons.at(-1);
}
