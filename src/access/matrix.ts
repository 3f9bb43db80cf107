import { judgeCall } from './evaluate/call.js';
import type { Dataplane, Mesh, Workload } from './model/mesh.js';
import { type Access, accessOf } from './survey/access.js';
import { classifier } from './survey/equivalence.js';
import { abbreviator, callersOf, isLong, targetsOf } from './survey/population.js';

export interface Matrix {
  readonly callers: readonly {
    readonly name: string;
    readonly dataplane: Dataplane;
    readonly identity: string | null;
  }[];
  readonly targets: readonly { readonly name: string; readonly access: readonly SharedAccess[] }[];
}

export interface SharedAccess extends Access {
  /** Names, and `NAMESPACE/*` for all the callers of a namespace. `*`, which comes last, is everyone else. */
  readonly from: readonly string[];
}

const ORDER: readonly Access['verdict'][] = ['allow', 'conditional', 'unknown', 'deny', 'fails'];

/** Who can reach what. Callers that a target treats alike are judged once and listed together. */
export function accessMatrix(mesh: Mesh): Matrix {
  const population = callersOf(mesh);
  const [names, callers] = [[...population.keys()], [...population.values()]];
  const classify = classifier([{ mesh, callers }]);
  const abbreviate = abbreviator(names);

  const targets = [...targetsOf(mesh)].map(([name, target]) => {
    const groups = new Map<string, Access & { from: string[] }>();
    const membersByClass: string[][] = [];
    classify([target]).forEach((id, index) => {
      if (!membersByClass[id]) {
        const access = accessOf(judgeCall({ mesh, request: {} }, callers[index] as Workload, target));
        const key = JSON.stringify(access);
        const group = groups.get(key) ?? { from: [], ...access };
        groups.set(key, group);
        membersByClass[id] = group.from;
      }
      membersByClass[id].push(names[index] as string);
    });
    const all = [...groups.values()].sort((a, b) => ORDER.indexOf(a.verdict) - ORDER.indexOf(b.verdict));
    const [rest] = all.filter(({ from }) => isLong(from)).sort((a, b) => b.from.length - a.from.length);
    const listed = all.filter((group) => group !== rest).map((group) => ({ ...group, from: abbreviate(group.from) }));
    return { name, access: rest ? [...listed, { ...rest, from: ['*'] }] : listed };
  });

  return {
    callers: [...population].map(([name, { dataplane, identity }]) => ({
      name,
      dataplane,
      identity: dataplane === 'none' ? null : identity,
    })),
    targets,
  };
}
