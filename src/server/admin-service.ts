import { status } from '@grpc/grpc-js';
import type { RemoteAdmin } from '../admin/remote/call.js';
import type { AdminServer } from '../generated/castellan/v1/admin.js';
import { newRequestId } from '../issuance/decision.js';
import { exitCodeOf, explain, Refusal } from '../runtime/errors.js';
import { credentialsOf, statusOf } from './certificate-service.js';
import type { TlsListener } from './tls-listener.js';

/** Admin commands: from the wire to the operations and back. */
export function adminService(admin: RemoteAdmin, peers: Pick<TlsListener, 'certificatesOf'>): AdminServer {
  return {
    call(call, reply) {
      if (!admin.isEnabled()) return reply({ code: status.UNIMPLEMENTED, details: 'admin.roles is not set' });
      const requestId = newRequestId();
      admin
        .call({ ...call.request, requestId, credentials: credentialsOf(call, peers) })
        .then((result) => JSON.stringify(result))
        .then(
          (result) => reply(null, { result, failure: undefined }),
          (error: unknown) =>
            error instanceof Refusal
              ? reply(statusOf(error, requestId))
              : reply(null, { result: '', failure: { message: explain(error), exitCode: exitCodeOf(error) } }),
        );
    },
  };
}
