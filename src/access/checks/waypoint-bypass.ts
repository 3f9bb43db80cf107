import { admission } from '../evaluate/authorize.js';
import { reduce } from '../evaluate/reduce.js';
import { identityOf, OUTSIDE, supposedCaller } from '../model/workloads.js';
import { ALWAYS } from '../rules/condition.js';
import { addressOf } from '../survey/calls.js';
import { describePort, factsAt, mainChainOf, portsBehind, portsUnder, takesPlaintext } from '../survey/ports.js';
import type { Check } from './check.js';

export const waypointBypass: Check = {
  code: 'waypoint-bypass',
  title: "A caller can reach the pods without passing their waypoint's policy",
  *run(mesh) {
    const stranger = supposedCaller(identityOf(mesh.config.trustDomain, 'any', 'any'));
    for (const policy of mesh.authorizationPolicies.filter(({ targets }) => targets.length > 0)) {
      const port = portsUnder(mesh, policy)
        .filter(({ workload }) => workload.dataplane === 'waypoint')
        .flatMap((front) => portsBehind(mesh, front))
        .find((each) => reduce(admission(mainChainOf(each)), factsAt(each, stranger)) === ALWAYS);
      if (!port) continue;
      yield {
        severity: 'info',
        place: { resource: policy.resource },
        message: `only the waypoint enforces ${policy.resource.id}, and ${describePort(port)} also admits callers that go round it: sidecars, gateways and calls to a pod's own address`,
        remedy: "Add an ALLOW policy that selects the pods and admits only the waypoint's identity.",
        call: () => ({ from: (takesPlaintext(port) ? OUTSIDE : stranger).id, to: addressOf(port.target) }),
      };
    }
  },
};
