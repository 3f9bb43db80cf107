import { connectionsEnding } from '../survey/connections.js';
import type { Check } from './check.js';
import { failedConnection } from './failed-connection.js';

export const plaintextToStrict: Check = {
  code: 'plaintext-to-strict',
  title: 'Clients in the mesh are set to send no mTLS to a port that needs it',
  *run(mesh) {
    for (const connection of connectionsEnding(mesh, 'needs mtls', 'takes no tls')) {
      const { server, sent, handshake } = connection;
      // Only some namespaces have the DestinationRule that leads through an egress gateway.
      if (server.dataplane === 'gateway' && !sent.tls) continue;
      const remedy =
        handshake.result === 'takes no tls'
          ? 'Remove `tls` from the DestinationRule, and let auto mTLS choose.'
          : 'Restore mTLS on the client side, or relax the port in a PeerAuthentication. A DestinationRule changes only clients.';
      const observation = failedConnection(connection, sent.transport === 'tls' ? 'ordinary TLS' : 'plaintext', remedy);
      // Nothing was set wrongly here, and the Service may have only ambient clients.
      yield server.dataplane === 'ambient'
        ? {
            ...observation,
            severity: 'info',
            remedy: 'Call it from ambient workloads, or through a Service that is not headless.',
          }
        : observation;
    }
  },
};
