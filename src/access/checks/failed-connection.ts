import { callOf } from '../survey/calls.js';
import type { Connection } from '../survey/connections.js';
import type { Observation } from './check.js';

/** A connection that fails, reported at whatever makes the client send what it does. */
export function failedConnection(connection: Connection, sends: string, remedy: string): Observation {
  const { client, server, via, sent, handshake } = connection;
  const target = `${via.service.id}:${via.servicePort.number}${via.subset ? ` (subset ${via.subset})` : ''}`;
  return {
    severity: 'error',
    place: sent.place ?? handshake.place ?? { resource: via.service.resource },
    message: `${client.id} sends ${sends} to ${target}, because ${sent.because}; but ${handshake.text}`,
    remedy,
    subject: `${server.id} ${connection.port}`,
    related: [handshake.place?.resource, via.service.resource, server.resource],
    call: () => callOf(connection),
  };
}
