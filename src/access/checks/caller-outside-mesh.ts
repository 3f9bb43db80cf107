import { find, unique } from '../collections.js';
import { judgeCall } from '../evaluate/call.js';
import { callersNamedIn } from '../evaluate/callers.js';
import { describeRule } from '../evaluate/describe.js';
import { reduce } from '../evaluate/reduce.js';
import type { Call } from '../explain.js';
import type { Mesh, Workload } from '../model/mesh.js';
import { isIdentity } from '../model/policies.js';
import { ALWAYS, all, matchesIn, NEVER, not, replaceTerms } from '../rules/condition.js';
import { envoyValues } from '../rules/envoy.js';
import { ownTrustDomains } from '../rules/trust-domains.js';
import { callWhere } from '../survey/calls.js';
import { conditionOf, factsAt, mainChainOf, portsUnder } from '../survey/ports.js';
import { admits, allValues, type WrittenValue } from '../survey/reach.js';
import { type Check, placeOf, some } from './check.js';

export const callerOutsideMesh: Check = {
  code: 'caller-outside-mesh',
  title: 'A rule admits an identity that only workloads outside the mesh would have',
  *run(mesh) {
    for (const written of allValues(mesh, (term) => isIdentity(term) && term.key !== 'source.trustDomain')) {
      const { policy, rule, term, single, value } = written;
      if (!admits(policy, term) || value === '*') continue;
      const naming = envoyValues(single, policy.namespace, ownTrustDomains(mesh.config));
      if (find(callersNamedIn(mesh, naming), ({ dataplane }) => dataplane !== 'none')) continue;
      const callers = unique(callersNamedIn(mesh, naming));
      const [caller] = callers;
      if (!caller) continue;
      const namesOneAccount = term.key !== 'source.namespace' && !value.endsWith('*');
      if (!namesOneAccount && !callers.every(({ namespace }) => isLeftOut(mesh, namespace))) continue;
      const call = refusedCall(mesh, written, caller);
      if (!call) continue;
      yield {
        severity: 'error',
        place: placeOf(written),
        message: `${describeRule(policy, rule)} admits ${value}, but every workload that would have that identity is outside the mesh, and so has none: ${some(callers.map(({ id }) => id))}`,
        remedy: 'Give the caller a sidecar or put it in ambient mode, or admit it another way, as by `ipBlocks`.',
        related: callers.map(({ resource }) => resource),
        call: () => call,
      };
    }
  },
};

/** Other workloads of such a namespace, which may not be in the input, are outside the mesh too. */
function isLeftOut({ namespaces, config }: Mesh, name: string): boolean {
  const labels = namespaces.get(name)?.labels;
  if (!labels || name === config.rootNamespace) return false;
  return (
    labels['istio-injection'] !== 'enabled' &&
    !labels['istio.io/rev'] &&
    labels['istio.io/dataplane-mode'] !== 'ambient'
  );
}

/** A call that the rule was meant to let the caller make, and that nothing else lets it make. */
function refusedCall(mesh: Mesh, { policy, rule }: WrittenValue, caller: Workload): Call | undefined {
  for (const port of portsUnder(mesh, policy)) {
    const condition = conditionOf(mesh, policy, rule, mainChainOf(port));
    const meant = reduce(
      replaceTerms(condition, (term) => (isIdentity(term) ? ALWAYS : undefined)),
      factsAt(port),
    );
    if (meant === NEVER) continue;
    const { allowedWhen } = judgeCall({ mesh, request: { protocol: 'http' } }, caller, port.target);
    const mayBeAdmittedByAddress = matchesIn(allowedWhen).some(
      ({ attribute }) => attribute === 'source.ip' || attribute === 'remote.ip',
    );
    const call = mayBeAdmittedByAddress ? undefined : callWhere(caller, port, all([meant, not(allowedWhen)]));
    if (call) return call;
  }
  return undefined;
}
