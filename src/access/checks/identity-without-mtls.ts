import { memoizeIn, uniqueBy } from '../collections.js';

import { callersNamedIn } from '../evaluate/callers.js';
import { describeRule } from '../evaluate/describe.js';
import { destinationRulesOf } from '../evaluate/destination-rules.js';
import { reduce } from '../evaluate/reduce.js';
import type { Mesh, Place, Workload } from '../model/mesh.js';
import { isIdentity, termsOf } from '../model/policies.js';
import { ALWAYS, all, type Condition, keyOf, NEVER, not, replaceTerms } from '../rules/condition.js';
import { callWhere, likelyCaller } from '../survey/calls.js';
import { type Connection, connect, connectionsByServer } from '../survey/connections.js';
import {
  anonymousAdmission,
  conditionOf,
  describePort,
  type EnforcedPort,
  factsAt,
  mainChainOf,
  portsUnder,
} from '../survey/ports.js';
import { admits, allRules, type WrittenRule } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

interface Cause {
  readonly text: string;
  readonly place?: Place;
  /** Set if only some callers lack an identity. */
  readonly caller?: Workload;
}

const lacksIdentity = ({ handshake }: Connection): boolean =>
  handshake.result === 'plain' || handshake.result === 'opaque';

const mayLackIdentity = memoizeIn(
  (mesh: Mesh, { inbound, workload }: EnforcedPort) =>
    inbound?.proxy === 'gateway' ||
    inbound?.mode === 'DISABLE' ||
    connectionsByServer(mesh).get(workload)?.some(lacksIdentity),
);

export const identityWithoutMtls: Check = {
  code: 'identity-without-mtls',
  title: 'A rule reads an identity on a port where callers have none',
  *run(mesh) {
    for (const written of allRules(mesh)) {
      const { policy, rule } = written;
      if (!termsOf(rule).some(isIdentity) || !portsUnder(mesh, policy).some((port) => mayLackIdentity(mesh, port)))
        continue;
      const conditionAt = (port: EnforcedPort): Condition =>
        reduce(conditionOf(mesh, policy, rule, mainChainOf(port)), factsAt(port));
      const ports = portsUnder(mesh, policy).filter((port) => conditionAt(port) !== NEVER);
      const causes = ports.map((port) => causeAt(mesh, written, port, conditionAt(port)));
      const worksElsewhere = causes.some((cause) => !cause);
      for (const [index, port] of ports.entries()) {
        const cause = causes[index];
        // A policy for a whole namespace or mesh is not written for the gateways that it also reaches.
        if (!cause || (worksElsewhere && port.workload.dataplane === 'gateway')) continue;
        const harm = harmAt(written, port, conditionAt(port), worksElsewhere);
        const call = harm && callWhere(cause.caller ?? likelyCaller(mesh, port, conditionAt(port)), port, harm.when);
        if (!harm || !call) continue;
        yield {
          severity: 'error',
          place: placeOf(written),
          message: `${describeRule(policy, rule)} reads the caller's identity, but on ${describePort(port)} ${cause.text}, so ${harm.text}`,
          remedy:
            'Turn mTLS on for that port, or keep the rule to the ports that have it and admit these callers another way.',
          related: [cause.place?.resource, port.workload.resource],
          call: () => call,
        };
        break;
      }
    }
  },
};

/** Why the callers of a port, or those that the rule admits, have no identity there. */
function causeAt(mesh: Mesh, { policy }: WrittenRule, port: EnforcedPort, condition: Condition): Cause | undefined {
  const { inbound, workload } = port;
  if (inbound?.proxy === 'gateway') {
    const [first] = inbound.listeners;
    const isAnonymous = first && inbound.listeners.every(({ tls }) => !tls?.endsWith('MUTUAL'));
    return isAnonymous ? { text: `${first.resource.id} asks for no client certificate`, place: first } : undefined;
  }
  if (inbound?.proxy !== 'sidecar') return undefined;
  if (inbound.mode === 'DISABLE') return { text: `${inbound.setBy?.resource.id} turns mTLS off`, place: inbound.setBy };

  const connections =
    connectionsByServer(mesh)
      .get(workload)
      ?.filter((each) => each.port === port.port) ?? [];
  const plain = connections.find(lacksIdentity);
  if (!plain) return undefined;
  if (connections.every(lacksIdentity))
    return { text: `clients send no mTLS, because ${plain.sent.because}`, place: plain.sent.place };

  const admitted = replaceTerms(condition, (term) => (isIdentity(term) && admits(policy, term) ? undefined : ALWAYS));
  const named = [...callersNamedIn(mesh, admitted)].filter(
    ({ dataplane }) => dataplane === 'sidecar' || dataplane === 'gateway',
  );
  const own = uniqueBy(named, (client) => destinationRulesOf(mesh, client, plain.via.service)[0])
    .map((client) => connect(mesh, { ...plain, client }))
    .find((each) => each && lacksIdentity(each));
  return (
    own && {
      text: `${own.client.id} sends no mTLS, because ${own.sent.because}`,
      place: own.sent.place,
      caller: own.client,
    }
  );
}

/** The requests that end otherwise than the rule means. */
function harmAt(
  { policy, rule }: WrittenRule,
  port: EnforcedPort,
  condition: Condition,
  worksElsewhere: boolean,
): { text: string; when: Condition } | undefined {
  const allowed = anonymousAdmission(port);
  const actual = reduce(condition, factsAt(port, null));
  const meant = replaceTerms(condition, (term) => (isIdentity(term) ? ALWAYS : undefined));
  const isAimedHere =
    !worksElsewhere || termsOf(rule).some(({ key, negated }) => key === 'destination.port' && !negated);
  if (policy.action === 'ALLOW') {
    // A port that has a rule of its own for plaintext, as a metrics port does, is provided for.
    if (!isAimedHere && allowed !== NEVER) return undefined;
    return keyOf(actual) === keyOf(meant) ? undefined : { text: 'it admits nobody', when: all([meant, not(allowed)]) };
  }
  const exempts = termsOf(rule).some((term) => isIdentity(term) && term.negated);
  if (exempts && actual !== NEVER) return { text: 'it denies even the callers that it exempts', when: actual };
  return isAimedHere ? { text: 'it denies nobody', when: all([meant, allowed]) } : undefined;
}
