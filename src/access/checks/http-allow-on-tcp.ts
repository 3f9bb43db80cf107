import { admission } from '../evaluate/authorize.js';
import { describeRule } from '../evaluate/describe.js';
import { reduce } from '../evaluate/reduce.js';
import { isEmpty } from '../model/labels.js';
import { isHttpOnly, termsOf } from '../model/policies.js';
import { ALWAYS } from '../rules/condition.js';
import { callMeantBy } from '../survey/calls.js';
import { describePort, type EnforcedPort, factsAt, mainChainOf, portsUnder } from '../survey/ports.js';
import { allRules } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

const isTcp = (port: EnforcedPort): boolean => mainChainOf(port).enforcer === 'tcp';

export const httpAllowOnTcp: Check = {
  code: 'http-allow-void-on-tcp',
  title: 'An ALLOW rule for a TCP port has an HTTP condition, so it is dropped there',
  *run(mesh) {
    for (const written of allRules(mesh)) {
      const { policy, rule } = written;
      const terms = termsOf(rule);
      const fields = terms.filter(isHttpOnly).map(({ field }) => field);
      if (policy.action !== 'ALLOW' || fields.length === 0) continue;
      const named = terms.flatMap(({ key, negated, values }) =>
        key === 'destination.port' && !negated ? values.map(Number) : [],
      );
      const ports = portsUnder(mesh, policy);
      // A rule that names no port is still dead if the workloads that it picks out have only TCP ports.
      const hasOnlyTcp =
        named.length === 0 && (!isEmpty(policy.selector) || policy.targets.length > 0) && ports.every(isTcp);
      // Among many workloads, one number may be HTTP on those that the rule is for and TCP on another.
      const isHttpElsewhere = ({ port }: EnforcedPort): boolean =>
        ports.some((other) => other.port === port && !isTcp(other));
      const port = ports.find(
        (each) =>
          isTcp(each) &&
          (hasOnlyTcp || (named.includes(each.port) && !isHttpElsewhere(each))) &&
          reduce(admission(mainChainOf(each)), factsAt(each)) !== ALWAYS,
      );
      if (!port) continue;
      yield {
        severity: 'error',
        place: placeOf(written),
        message: `${describeRule(policy, rule)} has ${fields.join(', ')}, so Istio drops the whole rule on ${describePort(port)}, which is TCP`,
        remedy:
          'Give the TCP port a rule of its own. If the port does carry HTTP, say so in its name or `appProtocol`.',
        related: [port.workload.resource],
        call: () => callMeantBy(mesh, policy, rule, undefined, port),
      };
    }
  },
};
