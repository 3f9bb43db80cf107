import { OUTSIDE } from '../model/workloads.js';
import { peerPoliciesOf, sidecarMode } from '../rules/peer.js';
import { addressOf } from '../survey/calls.js';
import { describePort, portsByWorkload } from '../survey/ports.js';
import type { Check } from './check.js';

export const ambientPortMode: Check = {
  code: 'ambient-port-mode',
  title: 'ztunnel does not give a port the mode that its PeerAuthentication asks for',
  *run(mesh) {
    for (const [workload, ports] of portsByWorkload(mesh)) {
      const [peers] = workload.dataplane === 'ambient' ? peerPoliciesOf(mesh, workload) : [];
      for (const port of ports) {
        if (!peers?.workload || !port.inbound) continue;
        const [written, enforced] = [sidecarMode(peers, port.port), port.inbound.mode];
        if ((written.mode === 'STRICT') === (enforced === 'STRICT')) continue;
        yield {
          severity: 'warning',
          place: { resource: peers.workload.resource, path: ['spec', 'portLevelMtls', port.port] },
          message: `${describePort(port)} is written as ${written.mode}, but from ${peers.workload.resource.id} istiod gives ztunnel ${enforced}`,
          remedy: 'Set `mtls.mode: STRICT` in that policy itself, and list the ports that are not as PERMISSIVE.',
          subject: workload.id,
          related: [written.setBy?.resource, workload.resource],
          call: () => ({ from: OUTSIDE.id, to: addressOf(port.target) }),
        };
      }
    }
  },
};
