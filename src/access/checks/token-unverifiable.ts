import { unique } from '../collections.js';
import { describeRule } from '../evaluate/describe.js';
import { knowing, reduce } from '../evaluate/reduce.js';
import type { RequestAuthentication, Workload } from '../model/mesh.js';
import { isToken } from '../model/policies.js';
import { attachedTo } from '../model/selection.js';
import { NEVER } from '../rules/condition.js';
import { envoyValues } from '../rules/envoy.js';
import { callMeantBy } from '../survey/calls.js';
import { conditionOf, factsAt, portsByWorkload } from '../survey/ports.js';
import { allValues, hasEnvoy, reachOf } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

export const tokenUnverifiable: Check = {
  code: 'token-unverifiable',
  title: 'A rule reads a token that no RequestAuthentication there accepts',
  *run(mesh) {
    for (const written of allValues(mesh, isToken)) {
      const { policy, rule, term, single, value } = written;
      const wanted = envoyValues(single, policy.namespace, []);
      const accepts = ({ rules }: RequestAuthentication): boolean =>
        rules.some(
          ({ issuer }) => !issuer || reduce(wanted, knowing({ 'request.auth.claims[iss]': [issuer] })) !== NEVER,
        );
      const proxies = reachOf(mesh, mesh.authorizationPolicies, policy)
        .filter(({ workload }) => hasEnvoy(workload))
        .map(({ workload, service }) => ({
          workload,
          verifying: attachedTo(mesh, mesh.requestAuthentications, workload, service),
        }));
      // A rule that works on some of its workloads is not dead. But one that denies for want of a token closes the others.
      const closes = policy.action === 'DENY' && term.negated && !policy.dryRun;
      const isMet = (workload: Workload): boolean =>
        portsByWorkload(mesh)
          .get(workload)
          ?.some((port) => reduce(conditionOf(mesh, policy, rule, { enforcer: 'http' }), factsAt(port)) !== NEVER) ??
        false;
      const lacking = proxies.some(({ verifying }) => verifying.some(accepts))
        ? proxies.find(({ workload, verifying }) => closes && verifying.length === 0 && isMet(workload))
        : proxies[0];
      if (!lacking) continue;
      const issuers = unique(lacking.verifying.flatMap(({ rules }) => rules.map(({ issuer }) => issuer)));
      const hasNone = issuers.length === 0;
      yield {
        severity: 'error',
        place: hasNone ? { resource: policy.resource, path: term.path } : placeOf(written),
        message: `${describeRule(policy, rule)} has ${term.field} ${value}, but ${lacking.workload.id} ${hasNone ? 'has no RequestAuthentication, so no request there has a token that counts' : `accepts only the issuers ${issuers.join(', ')}, and an issuer is compared exactly`}`,
        remedy: hasNone
          ? 'Add a RequestAuthentication for that workload.'
          : `Write the whole issuer, with any trailing slash, as in ${term.key === 'request.auth.principal' ? `${issuers[0]}/*` : issuers[0]}.`,
        subject: term.field,
        related: lacking.verifying.map(({ resource }) => resource),
        call() {
          const call = callMeantBy(mesh, policy, rule, term);
          return call && { ...call, claims: { iss: issuers[0] ?? 'https://issuer.example', sub: 'x' } };
        },
      };
    }
  },
};
