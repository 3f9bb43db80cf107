import { connectionsEnding } from '../survey/connections.js';
import type { Check } from './check.js';
import { failedConnection } from './failed-connection.js';

export const secureNaming: Check = {
  code: 'server-name-refused',
  title: "A DestinationRule's subjectAltNames leave out a server's identity",
  *run(mesh) {
    const remedy =
      'List the whole SPIFFE ID, with `spiffe://`, or remove `subjectAltNames` and let Istio list the endpoints.';
    for (const connection of connectionsEnding(mesh, 'wrong name')) yield failedConnection(connection, 'mTLS', remedy);
  },
};
