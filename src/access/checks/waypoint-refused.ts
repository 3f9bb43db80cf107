import { admission } from '../evaluate/authorize.js';
import { reduce } from '../evaluate/reduce.js';
import type { Mesh, Workload } from '../model/mesh.js';
import { waypointOf } from '../model/waypoints.js';
import { chainOf } from '../rules/chain.js';
import { ALWAYS, NEVER } from '../rules/condition.js';
import { addressOf, likelyCaller } from '../survey/calls.js';
import {
  describePort,
  type EnforcedPort,
  factsAt,
  mainChainOf,
  portsBehind,
  portsByWorkload,
} from '../survey/ports.js';

import type { Check } from './check.js';

export const waypointRefused: Check = {
  code: 'waypoint-refused',
  title: 'The pods behind a waypoint do not admit it',
  *run(mesh) {
    for (const { waypoint, front, port } of portsBehindWaypoints(mesh)) {
      const chain = mainChainOf(port);
      const facts = factsAt(port, waypoint);
      if (reduce(admission(chain), facts) !== NEVER) continue;
      const denying = chain.deny.find(({ rules }) =>
        rules.some(({ condition }) => reduce(condition, facts) === ALWAYS),
      );
      const { policy } = denying ?? chain.allow.findLast(({ rules }) => rules.length > 0) ?? chain.allow[0] ?? {};
      // A port that is closed to every caller on purpose is not closed to the waypoint by mistake.
      const isClosed = reduce(admission(chain), factsAt(port)) === NEVER;
      const isOpenedInFront = mainChainOf(front).allow.some(({ rules }) => rules.length > 0);
      if (!policy || (isClosed && (denying || !isOpenedInFront))) continue;
      yield {
        severity: 'error',
        place: { resource: policy.resource },
        message: `calls to ${describePort(port)} come from its waypoint, as ${waypoint.identity}, which ${policy.resource.id} ${denying ? 'denies' : 'does not admit'}`,
        remedy: "Admit the waypoint's identity there, and move the rules about callers to a policy with `targetRefs`.",
        subject: describePort(port),
        related: [waypoint.resource, port.workload.resource],
        call: () => ({
          from: likelyCaller(mesh, { ...front, workload: waypoint }, admission(chain)).id,
          to: addressOf(front.target),
        }),
      };
    }
  },
};

/** Each workload's port that takes calls through a waypoint, with the place where those calls are first judged. */
function* portsBehindWaypoints(mesh: Mesh): Generator<{ waypoint: Workload; front: EnforcedPort; port: EnforcedPort }> {
  for (const [workload, ports] of portsByWorkload(mesh)) {
    if (workload.dataplane === 'waypoint')
      for (const front of ports) for (const port of portsBehind(mesh, front)) yield { waypoint: workload, front, port };
    const use = workload.dataplane === 'ambient' ? waypointOf(mesh, workload) : undefined;
    if (use?.status !== 'used') continue;
    for (const port of ports) {
      const front = { ...port, target: { workload, port: port.port }, chains: [chainOf(mesh, use.waypoint, 'http')] };
      yield { waypoint: use.waypoint, front, port };
    }
  }
}
