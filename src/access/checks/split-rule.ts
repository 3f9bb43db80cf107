import { describe } from '../evaluate/describe.js';
import type { AuthorizationPolicy, Mesh, Rule, Term } from '../model/mesh.js';
import { bindingsOf } from '../model/services.js';
import { callMeantBy } from '../survey/calls.js';
import { conditionOf } from '../survey/ports.js';
import { workloadsUnder } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

const OPERATIONAL =
  /health|\bready|readiness|\blive(z|ness)?\b|startup|metric|prometheus|monitor|\bstat(s|us)\b|\bping\b|probe/i;
const OPERATIONAL_PORTS = ['9090', '9091', '9100', '9102', '9402', '15014', '15020', '15021', '15090'];

export const splitRule: Check = {
  code: 'split-rule',
  title: 'A stray dash has split one rule into two, either of which is enough',
  *run(mesh) {
    for (const policy of mesh.authorizationPolicies) {
      // A converted policy has no dashes of its author's.
      if (policy.resource.kind !== 'AuthorizationPolicy' || policy.action !== 'ALLOW') continue;
      for (const [index, rule] of policy.rules.entries()) {
        if (rule.from.length > 0 || rule.to.length + rule.when.length === 0) continue;
        const neighbours = [policy.rules[index - 1], policy.rules[index + 1]];
        const callers = neighbours.find(
          (each) => each && each.from.length > 0 && each.to.length + each.when.length === 0,
        );
        if (!callers || isOperational(mesh, policy, rule)) continue;
        const text = (each: Rule): string => describe(conditionOf(mesh, policy, each, { enforcer: 'http' }));
        yield {
          severity: 'warning',
          place: placeOf({ policy, rule }),
          message: `in ${policy.resource.id}, rules[${callers.index}] admits any request from ${text(callers)}, and rules[${rule.index}] admits any caller with ${text(rule)}`,
          remedy: `If both must hold, remove the dash that starts rules[${Math.max(rule.index, callers.index)}].`,
          call: () => callMeantBy(mesh, policy, rule),
        };
      }
    }
  },
};

/** Whether a rule opens only health or metrics paths or ports, which is often meant. */
function isOperational(mesh: Mesh, policy: AuthorizationPolicy, { to, when }: Rule): boolean {
  function isOperationalPort(port: string): boolean {
    const names = workloadsUnder(mesh, mesh.authorizationPolicies, policy).flatMap((workload) => [
      ...workload.ports.filter(({ number }) => String(number) === port).map(({ name }) => name ?? ''),
      ...bindingsOf(mesh, workload)
        .filter((each) => String(each.port) === port)
        .map(({ servicePort }) => servicePort.name),
    ]);
    return OPERATIONAL_PORTS.includes(port) || names.some((name) => OPERATIONAL.test(name));
  }
  const limits = ({ key, values, negated }: Term): boolean =>
    !negated &&
    ((key === 'request.path' && values.every((path) => OPERATIONAL.test(path))) ||
      (key === 'destination.port' && values.every(isOperationalPort)));
  return when.some(limits) || (to.length > 0 && to.every((entry) => entry.some(limits)));
}
