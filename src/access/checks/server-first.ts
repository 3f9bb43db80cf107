import { OUTSIDE } from '../model/workloads.js';
import { addressOf } from '../survey/calls.js';
import { connectionsEnding } from '../survey/connections.js';
import { describePort, portsByWorkload } from '../survey/ports.js';
import type { Check } from './check.js';
import { failedConnection } from './failed-connection.js';

const REMEDY = 'Put the clients in the mesh and make the port STRICT, or make it DISABLE.';

export const serverFirst: Check = {
  code: 'server-first-permissive',
  title: 'A port where the server speaks first is PERMISSIVE, so plaintext clients hang',
  *run(mesh) {
    const reported = new Set<string>();
    for (const connection of connectionsEnding(mesh, 'hangs')) {
      reported.add(`${connection.server.id} ${connection.port}`);
      yield { ...failedConnection(connection, 'plaintext', REMEDY), severity: 'warning' };
    }
    for (const port of [...portsByWorkload(mesh).values()].flat()) {
      const { inbound, target, workload } = port;
      const hangs = inbound?.serverFirst && inbound.proxy === 'sidecar' && inbound.mode === 'PERMISSIVE';
      if (!hangs || !('service' in target) || reported.has(`${workload.id} ${port.port}`)) continue;
      yield {
        severity: 'info',
        place: inbound.setBy ?? { resource: target.service.resource },
        message: `${describePort(port)} is PERMISSIVE, but its server speaks first, so a plaintext client and the proxy each wait for the other`,
        remedy: REMEDY,
        subject: describePort(port),
        related: [target.service.resource],
        call: () => ({ from: OUTSIDE.id, to: addressOf(target) }),
      };
    }
  },
};
