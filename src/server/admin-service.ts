import { type handleUnaryCall, status } from '@grpc/grpc-js';
import type { RemoteAdmin } from '../admin/remote/call.js';
import { type AdminRequest, type AdminResponse, AdminService } from '../generated/castellan/v1/admin.js';
import { newRequestId } from '../issuance/decision.js';
import { exitCodeOf, explain, Refusal } from '../runtime/errors.js';
import { encodeResult } from './admin-result.js';
import { credentialsOf, statusOf } from './certificate-service.js';
import type { TlsListener } from './tls-listener.js';

/** A result is encoded before it is sent, by {@link encodeResult}. */
type Reply = AdminResponse | Buffer;

export const adminDefinition = {
  call: {
    ...AdminService.call,
    responseSerialize: (reply: Reply): Buffer =>
      Buffer.isBuffer(reply) ? reply : AdminService.call.responseSerialize(reply),
  },
};

/** Admin commands: from the wire to the operations and back. */
export function adminService(
  admin: RemoteAdmin,
  peers: Pick<TlsListener, 'certificatesOf'>,
): { call: handleUnaryCall<AdminRequest, Reply> } {
  return {
    call(call, reply) {
      if (!admin.isEnabled()) return reply({ code: status.UNIMPLEMENTED, details: 'admin.roles is not set' });
      const requestId = newRequestId();
      admin
        .call({ ...call.request, requestId, credentials: credentialsOf(call, peers) })
        .then(encodeResult)
        .then(
          (encoded) => reply(null, encoded),
          (error: unknown) =>
            error instanceof Refusal
              ? reply(statusOf(error, requestId))
              : reply(null, { result: '', failure: { message: explain(error), exitCode: exitCodeOf(error) } }),
        );
    },
  };
}
