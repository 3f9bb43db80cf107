import { admission } from '../evaluate/authorize.js';
import { reduce } from '../evaluate/reduce.js';
import { OUTSIDE } from '../model/workloads.js';
import { ALWAYS, NEVER } from '../rules/condition.js';
import { addressOf, likelyCaller } from '../survey/calls.js';
import { type EnforcedPort, factsAt, mainChainOf, portsByWorkload } from '../survey/ports.js';

import type { Check } from './check.js';

export const admitsNothing: Check = {
  code: 'admits-nothing',
  title: 'A gateway or workload refuses every call',
  *run(mesh) {
    for (const [workload, ports] of portsByWorkload(mesh)) {
      const [port] = ports;
      if (!port || !ports.every(isClosed)) continue;
      const { deny, allow } = mainChainOf(port);
      const closing =
        deny.find(({ rules }) => rules.some(({ condition }) => condition === ALWAYS)) ?? allow[0] ?? deny[0];
      if (!closing) continue;
      const { resource, action } = closing.policy;
      const isGateway = workload.dataplane === 'gateway';
      yield {
        severity: isGateway ? 'warning' : 'info',
        place: { resource, path: isGateway ? ['spec'] : [] },
        message: `${resource.id} applies to ${isGateway ? 'the gateway ' : ''}${workload.id}, which admits no call${action === 'ALLOW' ? ', since no ALLOW rule there can match' : ''}`,
        remedy:
          action === 'ALLOW'
            ? `Add an ALLOW policy for it${isGateway ? '' : ', if anything is to call it'}.`
            : 'Narrow the DENY.',
        subject: workload.id,
        related: [workload.resource],
        call: () => ({ from: (isGateway ? OUTSIDE : likelyCaller(mesh, port)).id, to: addressOf(port.target) }),
      };
    }
  },
};

function isClosed(port: EnforcedPort): boolean {
  const { workload, inbound, chains } = port;
  const listeners = inbound?.listeners ?? [];
  const isFrontDoor =
    listeners.length > 0 ? listeners.every(({ tls }) => !tls?.endsWith('MUTUAL')) : /ingress/.test(workload.id);
  const facts = factsAt(port, workload.dataplane === 'gateway' && isFrontDoor ? null : undefined);
  return chains.length > 0 && chains.every((chain) => reduce(admission(chain), facts) === NEVER);
}
