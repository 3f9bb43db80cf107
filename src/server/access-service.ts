import { setImmediate as nextTurn } from 'node:timers/promises';
import type { ServerUnaryCall } from '@grpc/grpc-js';
import type { Machines } from '../distribution/machines.js';
import type { AccessServer, GetEnvoyConfigRequest, GetEnvoyConfigResponse } from '../generated/castellan/v1/access.js';
import { newRequestId } from '../issuance/decision.js';
import { refusal } from '../protocol/reasons.js';
import { explain, Refusal } from '../runtime/errors.js';
import type { Log } from '../runtime/log.js';
import { SECOND } from '../runtime/time.js';
import type { Authenticator } from '../verifiers/authenticator.js';
import { credentialsOf, statusOf } from './certificate-service.js';
import type { TlsListener } from './tls-listener.js';

/** Less than the grace that a connection has at its maximum age. */
const LONGEST_WAIT = 25 * SECOND;
/** How many waiting calls are looked at before certificate requests get a turn. */
const BATCH = 16;

type Call = ServerUnaryCall<GetEnvoyConfigRequest, GetEnvoyConfigResponse>;
type Peers = Pick<TlsListener, 'certificatesOf'>;

export interface EnvoyConfigService {
  handlers(peers: Peers): AccessServer;
  /** Answers the waiting calls for which there is news. */
  wake(): Promise<void>;
  /** Sends every caller to another replica, so that a drain need not wait for them. */
  close(): void;
}

export function envoyConfigService(machines: Machines, authenticator: Authenticator, log: Log): EnvoyConfigService {
  const waiting = new Set<{ hasNews(): boolean; end(): void }>();
  let closed = false;

  function untilNews(call: Call, hasNews: () => boolean): Promise<void> {
    return new Promise((resolve) => {
      const timer = setTimeout(end, LONGEST_WAIT).unref();
      const waiter = { hasNews, end };
      function end(): void {
        clearTimeout(timer);
        waiting.delete(waiter);
        resolve();
      }
      waiting.add(waiter);
      call.on('cancelled', end);
    });
  }

  async function getEnvoyConfig(call: Call, peers: Peers): Promise<GetEnvoyConfigResponse> {
    const { request } = call;
    // Only an SVID will do. Policy may refuse a certificate to a token that a verifier accepts.
    const credentials = { ...credentialsOf(call, peers), token: undefined };
    const caller = await authenticator.authenticate(credentials);
    function hasNews(): boolean {
      const { version, problem } = machines.answer(caller, request);
      return version !== '' || problem !== request.problem;
    }
    const waits = !hasNews() && request.wait;
    if (!call.cancelled) machines.hear(caller, request, call.getPeer());
    if (waits && !closed && !call.cancelled) await untilNews(call, hasNews);
    if (closed) throw refusal('ca_not_ready', 'this replica is stopping');
    // The caller may have been revoked while it waited.
    return machines.answer(waits && hasNews() ? await authenticator.authenticate(credentials) : caller, request);
  }

  return {
    handlers: (peers) => ({
      getEnvoyConfig(call, reply) {
        getEnvoyConfig(call, peers).then(
          (response) => reply(null, response),
          (error: unknown) => {
            const requestId = newRequestId();
            const refused = error instanceof Refusal ? error : refusal('internal_error', 'the call failed');
            const level = refused.kind === 'unavailable' ? 'debug' : 'warn';
            log[level]({ requestId, peer: call.getPeer(), cause: explain(error) }, 'refused a call for Envoy config');
            reply(statusOf(refused, requestId));
          },
        );
      },
    }),
    async wake() {
      for (const [index, waiter] of [...waiting].entries()) {
        if (index % BATCH === 0) await nextTurn();
        if (waiter.hasNews()) waiter.end();
      }
    },
    close() {
      closed = true;
      for (const waiter of waiting) waiter.end();
    },
  };
}
