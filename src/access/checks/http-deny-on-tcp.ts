import { uniqueBy } from '../collections.js';
import { describe, describeRule } from '../evaluate/describe.js';
import { reduce } from '../evaluate/reduce.js';
import { satisfy } from '../evaluate/satisfy.js';
import { isHttpOnly, termsOf } from '../model/policies.js';
import { ALWAYS, all, NEVER, not, replaceTerms } from '../rules/condition.js';
import { addressOf, likelyCaller } from '../survey/calls.js';
import { conditionOf, describePort, factsAt, mainChainOf, portsUnder } from '../survey/ports.js';
import { allRules } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

export const httpDenyOnTcp: Check = {
  code: 'http-deny-closes-tcp',
  title: 'A DENY with HTTP conditions closes a TCP port',
  *run(mesh) {
    for (const written of allRules(mesh)) {
      const { policy, rule } = written;
      const fields = termsOf(rule)
        .filter(isHttpOnly)
        .map(({ field }) => field);
      if (policy.action !== 'DENY' || fields.length === 0) continue;
      const withoutHttp = replaceTerms(conditionOf(mesh, policy, rule, { enforcer: 'http' }), (term) =>
        isHttpOnly(term) ? NEVER : undefined,
      );
      const namesPorts = termsOf(rule).some(({ key, negated }) => key === 'destination.port' && !negated);
      const tcpPorts = portsUnder(mesh, policy).filter((each) => mainChainOf(each).enforcer === 'tcp');
      // The rule does the same to every port of one number.
      for (const port of uniqueBy(tcpPorts, (each) => each.port)) {
        const denied = reduce(conditionOf(mesh, policy, rule, { enforcer: 'tcp' }), factsAt(port));
        // What the rule would deny there without its HTTP entries is meant.
        if (satisfy(all([denied, not(reduce(withoutHttp, factsAt(port)))])) === 'none') continue;
        yield {
          severity: denied === ALWAYS ? 'error' : 'warning',
          place: placeOf(written),
          message: `${describeRule(policy, rule)} has ${fields.join(', ')}, which Istio drops on TCP, so it closes ${describePort(port)} ${denied === ALWAYS ? 'to everyone' : `for ${describe(denied)}`}`,
          remedy: namesPorts
            ? 'List only HTTP ports in the rule. If this port does carry HTTP, say so in its name or `appProtocol`.'
            : 'Add the HTTP `ports` to the rule.',
          subject: describePort(port),
          related: [port.workload.resource],
          call: () => ({ from: likelyCaller(mesh, port, denied).id, to: addressOf(port.target) }),
        };
      }
    }
  },
};
