import { describeRule } from '../evaluate/describe.js';
import { reduce } from '../evaluate/reduce.js';
import type { Mesh, Workload } from '../model/mesh.js';
import { supposedCaller } from '../model/workloads.js';
import type { PolicyRules } from '../rules/chain.js';
import { ALWAYS, any, type Condition, matchesIn, NEVER } from '../rules/condition.js';
import { callMeantBy } from '../survey/calls.js';
import { conditionOf, type EnforcedPort, factsAt, mainChainOf, portsUnder } from '../survey/ports.js';
import { allRules, type WrittenRule } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

export const allowShadowed: Check = {
  code: 'allow-shadowed',
  title: 'A DENY refuses everything that an ALLOW rule admits',
  *run(mesh) {
    for (const written of allRules(mesh)) {
      const { policy, rule } = written;
      const denying = policy.action === 'ALLOW' ? shadowOf(mesh, written) : undefined;
      if (!denying) continue;
      yield {
        severity: 'warning',
        place: placeOf(written),
        message: `${describeRule(policy, rule)} admits nothing, since ${denying.policy.resource.id} denies all that it matches, and DENY comes first`,
        remedy: 'Narrow the DENY, or remove the rule. To deny by default, use an ALLOW policy with no rules.',
        related: [denying.policy.resource],
        call: () => callMeantBy(mesh, policy, rule),
      };
    }
  },
};

/** A DENY that covers the rule, if on every port that the rule can match there is one. */
function shadowOf(mesh: Mesh, { policy, rule }: WrittenRule): PolicyRules | undefined {
  let found: PolicyRules | undefined;
  for (const port of portsUnder(mesh, policy)) {
    const chain = mainChainOf(port);
    const condition = reduce(conditionOf(mesh, policy, rule, chain), factsAt(port));
    if (condition === NEVER) continue;
    const callers = chain.deny.length > 0 ? onlyCallersOf(condition, port) : [];
    found = chain.deny.find(({ rules }) =>
      callers.every((caller) => reduce(any(rules.map((each) => each.condition)), factsAt(port, caller)) === ALWAYS),
    );
    if (!found) return undefined;
  }
  return found;
}

/** The callers that a condition admits, if it lists them all by name. Otherwise one that is unknown. */
function onlyCallersOf(condition: Condition, port: EnforcedPort): (Workload | undefined)[] {
  const patterns = matchesIn(condition).flatMap(({ attribute, patterns }) =>
    attribute === 'source.principal' ? patterns : [],
  );
  const named = patterns.flatMap((pattern) => (pattern.type === 'exact' ? supposedCaller(pattern.value) : []));
  const admitsOthers = named.length < patterns.length || reduce(condition, factsAt(port, null)) !== NEVER;
  return admitsOthers || named.length === 0 ? [undefined] : named;
}
