import { refusal } from '../../protocol/reasons.js';
import { explain, Refusal } from '../../runtime/errors.js';

/** Makes a call to each address of the CA in turn until one answers. */
export type Failover = <T>(call: (server: string) => Promise<T>) => Promise<T>;

/** Whether the same request would be refused again. */
export function isPermanent(error: unknown): error is Refusal {
  return error instanceof Refusal && ['unauthenticated', 'denied', 'invalid'].includes(error.kind);
}

/** The address that answered last is asked first. */
export function failover(servers: readonly string[]): Failover {
  let order = servers;
  return async (call) => {
    const failures: unknown[] = [];
    for (const server of order) {
      try {
        const result = await call(server);
        order = [server, ...servers.filter((other) => other !== server)];
        return result;
      } catch (error) {
        // Replicas agree, so the CA's own refusal is final. An unknown server at one address says nothing about the next.
        if (isPermanent(error) && error.reason !== 'ca_unknown') throw error;
        failures.push(error);
      }
    }
    if (failures.length === 1 || failures.every(isPermanent)) throw failures[0];
    throw refusal('unreachable', failures.map(explain).join('; '));
  };
}
