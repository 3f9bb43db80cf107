import { connectionsEnding } from '../survey/connections.js';
import type { Check } from './check.js';
import { failedConnection } from './failed-connection.js';

export const mtlsToPlaintext: Check = {
  code: 'mtls-to-plaintext',
  title: 'Clients are set to send mTLS to a port that takes none',
  *run(mesh) {
    for (const connection of connectionsEnding(mesh, 'takes no mtls')) {
      const { server, sent, via } = connection;
      // An address in a ServiceEntry may well be another cluster's gateway.
      if (server.dataplane === 'none' && (via.service.external || server.resource === via.service.resource)) continue;
      const remedy = sent.tls
        ? 'Remove `tls` from the DestinationRule, and let auto mTLS choose.'
        : 'Tell clients that the port takes plaintext: with DISABLE for it in a PeerAuthentication or, for a headless Service, in a DestinationRule.';
      yield failedConnection(connection, 'mTLS', remedy);
    }
  },
};
