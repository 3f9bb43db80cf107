import { createHash } from 'node:crypto';
import { status } from '@grpc/grpc-js';
import type { CrlsServer, GetCrlsResponse } from '../generated/castellan/v1/crls.js';
import type { CrlSet } from '../revocation/crl/publisher.js';
import { inSlices } from '../runtime/slices.js';
import { SECOND } from '../runtime/time.js';
import type { Routes } from './http.js';

/** Less than the grace that a connection has at its maximum age. */
const LONGEST_WAIT = 25 * SECOND;

export interface CrlService {
  readonly handlers: CrlsServer;
  /** Answers the calls that are waiting, if `set` is news to them. */
  publish(set: CrlSet | undefined): Promise<void>;
  /** Sends every caller to another replica, so that a drain need not wait for them. */
  close(): void;
}

export function crlService(): CrlService {
  const waiting = new Set<() => void>();
  let latest: GetCrlsResponse | undefined;
  let closed = false;

  return {
    handlers: {
      getCrls(call, reply) {
        const { version } = call.request;
        const timer = setTimeout(answer, LONGEST_WAIT).unref();
        function forget(): void {
          clearTimeout(timer);
          waiting.delete(answer);
        }
        function answer(): void {
          forget();
          // To say that there are none would turn the caller's checks off.
          if (closed || !latest)
            reply({ code: status.UNAVAILABLE, details: 'this replica has no CRLs to give just now' });
          else reply(null, latest.version === version ? { version, pem: '' } : latest);
        }
        if (closed || !version || version !== latest?.version) return answer();
        waiting.add(answer);
        call.on('cancelled', forget);
      },
    },
    async publish(set) {
      if (!set || (set.pem === latest?.pem && set.enabled === Boolean(latest.version))) return;
      latest = { version: set.enabled ? createHash('sha256').update(set.pem).digest('hex') : '', pem: set.pem };
      for await (const answer of inSlices([...waiting])) if (waiting.has(answer)) answer();
    },
    close() {
      closed = true;
      for (const answer of waiting) answer();
    },
  };
}

/** All the CRLs as PEM, and each CA's own as DER, which is what a distribution point must serve (RFC 5280, 4.2.1.13). */
export function crlPages(current: () => CrlSet | undefined): Routes {
  return {
    '/crl.pem'() {
      const body = current()?.pem;
      return body ? { type: 'application/x-pem-file', body } : { status: 404, body: 'there are no CRLs\n' };
    },
    '/crl/*'(path) {
      const body = current()?.crls.find(({ caId }) => caId && path === `/crl/${caId}.crl`)?.crl.der;
      return body ? { type: 'application/pkix-crl', body } : { status: 404, body: 'there is no such CRL\n' };
    },
  };
}
