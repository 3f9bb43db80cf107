import { describeRule } from '../evaluate/describe.js';
import { termsOf } from '../model/policies.js';
import { callMeantBy } from '../survey/calls.js';
import { mainChainOf, portsUnder } from '../survey/ports.js';
import { allRules } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

export const allowEverything: Check = {
  code: 'allow-everything',
  title: 'An empty ALLOW rule makes narrower ones pointless',
  *run(mesh) {
    for (const written of allRules(mesh)) {
      const { policy, rule } = written;
      if (policy.action !== 'ALLOW' || termsOf(rule).length > 0) continue;
      const isNarrower = ({ rules }: typeof policy): boolean => rules.some((each) => termsOf(each).length > 0);
      const others = portsUnder(mesh, policy).flatMap((port) => mainChainOf(port).allow.map((each) => each.policy));
      const narrower = [policy, ...others].find(isNarrower);
      if (!narrower) continue;
      yield {
        severity: narrower === policy && policy.resource.kind === 'AuthorizationPolicy' ? 'warning' : 'info',
        place: placeOf(written),
        message: `${describeRule(policy, rule)} admits every call, so the other rules of ${narrower.resource.id} restrict nothing`,
        remedy: 'Remove the empty rule. To admit nothing by default, write a policy with no rules.',
        related: [narrower.resource],
        call: () => callMeantBy(mesh, policy, rule),
      };
    }
  },
};
