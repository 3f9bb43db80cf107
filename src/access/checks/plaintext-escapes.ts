import { admission } from '../evaluate/authorize.js';
import { describeRule } from '../evaluate/describe.js';
import { reduce } from '../evaluate/reduce.js';
import type { Call } from '../explain.js';
import type { Mesh, Term } from '../model/mesh.js';
import { isIdentity, termsOf } from '../model/policies.js';
import { OUTSIDE } from '../model/workloads.js';
import { ALWAYS, all, type Condition, NEVER, not, replaceTerms } from '../rules/condition.js';
import { callWhere } from '../survey/calls.js';
import {
  anonymousAdmission,
  conditionOf,
  describePort,
  type EnforcedPort,
  factsAt,
  mainChainOf,
  portsBehind,
  portsUnder,
  takesPlaintext,
} from '../survey/ports.js';
import { admits, allRules, type WrittenRule } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

export const plaintextEscapes: Check = {
  code: 'plaintext-escapes-rule',
  title: 'A caller that a rule keeps out by identity can get in by sending none',
  *run(mesh) {
    for (const written of allRules(mesh)) {
      const { policy, rule } = written;
      // `notPrincipals: ["*"]` speaks of plaintext on purpose.
      const excluding = termsOf(rule).filter(
        (term) => isIdentity(term) && !admits(policy, term) && !(term.negated && term.values.includes('*')),
      );
      if (excluding.length === 0) continue;
      const found = firstEscape(mesh, written, excluding);
      if (!found) continue;
      const { port, call } = found;
      const setBy = port.inbound?.setBy?.resource;
      yield {
        severity: 'warning',
        place: placeOf(written),
        message: `${describeRule(policy, rule)} keeps callers out by identity, but ${describePort(port)} is ${port.inbound?.mode} ${setBy ? `under ${setBy.id}` : 'by default'}, so they get in by sending plaintext, as any pod can to a pod's own address`,
        remedy: 'Make the port STRICT, or also deny callers without an identity, with `notPrincipals: ["*"]`.',
        related: [setBy, port.workload.resource],
        call: () => call,
      };
    }
  },
};

function firstEscape(
  mesh: Mesh,
  written: WrittenRule,
  excluding: readonly Term[],
): { port: EnforcedPort; call: Call } | undefined {
  // Plaintext never comes to a waypoint: it goes straight to the pods.
  for (const enforced of portsUnder(mesh, written.policy))
    for (const port of portsBehind(mesh, enforced).filter(takesPlaintext)) {
      const call = callWhere(OUTSIDE, port, escaping(mesh, written, excluding, enforced, port));
      if (call) return { port, call };
    }
  return undefined;
}

/** The requests that get in without an identity, and would not with one of those that the rule excludes. */
function escaping(
  mesh: Mesh,
  { policy, rule }: WrittenRule,
  excluding: readonly Term[],
  enforced: EnforcedPort,
  port: EnforcedPort,
): Condition {
  const allowed = anonymousAdmission(port);
  if (allowed === NEVER) return NEVER;
  if (policy.action === 'ALLOW') {
    const ifExcluded = replaceTerms(admission(mainChainOf(enforced)), (term) =>
      excluding.includes(term) ? NEVER : undefined,
    );
    return all([allowed, not(reduce(ifExcluded, factsAt(enforced, null)))]);
  }
  const condition = conditionOf(mesh, policy, rule, mainChainOf(enforced));
  const ifNamed = replaceTerms(condition, (term) => (isIdentity(term) ? ALWAYS : undefined));
  return all([allowed, reduce(ifNamed, factsAt(enforced, null))]);
}
