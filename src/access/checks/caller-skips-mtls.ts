import { memoize } from '../collections.js';
import { callersNamedIn } from '../evaluate/callers.js';
import { describeRule } from '../evaluate/describe.js';
import { capturesOutbound, hiddenBecause, type Via } from '../evaluate/outbound.js';
import { reduce } from '../evaluate/reduce.js';
import type { Mesh, Place, Workload } from '../model/mesh.js';
import { bindingsOf } from '../model/services.js';
import { ALWAYS, NEVER } from '../rules/condition.js';
import { envoyValues } from '../rules/envoy.js';
import { ownTrustDomains } from '../rules/trust-domains.js';
import { addressOf } from '../survey/calls.js';
import {
  anonymousAdmission,
  conditionOf,
  type EnforcedPort,
  factsAt,
  mainChainOf,
  portsUnder,
} from '../survey/ports.js';
import { admits, allValues, type WrittenValue } from '../survey/reach.js';
import { type Check, placeOf } from './check.js';

interface Bypass {
  readonly caller: Workload;
  readonly via: Via;
  readonly because: string;
  readonly place?: Place;
}

export const callerSkipsMtls: Check = {
  code: 'caller-skips-mtls',
  title: 'A rule admits a caller whose sidecar does not carry its calls to that Service',
  *run(mesh) {
    for (const written of allValues(mesh, ({ key }) => key === 'source.principal' || key === 'source.serviceAccount')) {
      const { policy, rule, term, value } = written;
      const bypass = admits(policy, term) && !value.endsWith('*') && commonBypass(mesh, written);
      if (!bypass) continue;
      const { caller, via, because, place } = bypass;
      yield {
        severity: 'error',
        place: placeOf(written),
        message: `${describeRule(policy, rule)} admits ${value}, but ${caller.id} sends no mTLS to ${addressOf(via)}, because ${because}`,
        remedy:
          "Import the Service in the caller's Sidecar, export it to the caller, or stop excluding the call from its proxy.",
        related: [place?.resource, caller.resource, via.service.resource],
        call: () => ({ from: caller.id, to: addressOf(via) }),
      };
    }
  },
};

/** One way of going round mTLS, if every call that the value is meant to admit does. */
function commonBypass(mesh: Mesh, { policy, rule, single }: WrittenValue): Bypass | undefined {
  let first: Bypass | undefined;
  for (const caller of callersNamedIn(mesh, envoyValues(single, policy.namespace, ownTrustDomains(mesh.config)))) {
    if (caller.dataplane !== 'sidecar' || hasOwnCertificate(caller)) return undefined;
    for (const port of portsUnder(mesh, policy)) {
      const isMeant = reduce(conditionOf(mesh, policy, rule, mainChainOf(port)), factsAt(port)) !== NEVER;
      if (!isMeant || port.workload === caller) continue;
      const bypass = bypassTo(mesh, caller, port);
      if (!bypass) return undefined;
      // A port that takes anyone's plaintext does this caller no harm.
      if (port.inbound?.mode === 'STRICT' || anonymousAdmission(port) !== ALWAYS) first ??= bypass;
    }
  }
  return first;
}

/** Prometheus, for one, has its sidecar write the certificate out, and then speaks mTLS itself. So may a machine. */
function hasOwnCertificate({ annotations, isEntry }: Workload): boolean {
  return Boolean(isEntry || annotations['proxy.istio.io/config']?.includes('OUTPUT_CERTS'));
}

/** A sidecar also learns of the Services that its routes lead to. */
const routedHosts = memoize(
  ({ virtualServices }: Mesh) =>
    new Set(virtualServices.flatMap(({ host, destinations }) => destinations.map((to) => to.host !== host && to.host))),
);

function bypassTo(mesh: Mesh, caller: Workload, { workload: server, port }: EnforcedPort): Bypass | undefined {
  const bypasses = bindingsOf(mesh, server)
    .filter((binding) => binding.port === port)
    .map((via) => {
      const cause = capturesOutbound(caller, { client: caller, server, port, via })
        ? !routedHosts(mesh).has(via.service.host) && hiddenBecause(mesh, caller, via)
        : { because: 'an annotation keeps the call from its sidecar' };
      return cause ? { caller, via, ...cause } : undefined;
    });
  return bypasses.includes(undefined) ? undefined : bypasses[0];
}
