import { describeRule } from '../evaluate/describe.js';
import { termsOf } from '../model/policies.js';
import { callMeantBy } from '../survey/calls.js';
import { allRules, workloadsUnder } from '../survey/reach.js';
import type { Check } from './check.js';

export const addressBehindTunnel: Check = {
  code: 'ip-blocks-at-waypoint',
  title: "A waypoint never sees the caller's address in ipBlocks",
  *run(mesh) {
    for (const { policy, rule } of allRules(mesh)) {
      const term = policy.targets.length > 0 && termsOf(rule).find(({ key }) => key === 'source.ip');
      const waypoint =
        term &&
        workloadsUnder(mesh, mesh.authorizationPolicies, policy).find(({ dataplane }) => dataplane === 'waypoint');
      if (!term || !waypoint) continue;
      yield {
        severity: 'warning',
        place: { resource: policy.resource, path: term.path },
        message: `${describeRule(policy, rule)} has ${term.field}, but at the waypoint ${waypoint.id} the socket's peer is Envoy's own tunnel, which is in no range`,
        remedy: 'Use `remoteIpBlocks`, or an identity.',
        related: [waypoint.resource],
        call: () => callMeantBy(mesh, policy, rule),
      };
    }
  },
};
