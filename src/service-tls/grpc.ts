import type * as GrpcJs from '@grpc/grpc-js';
import type { IdentityFiles, TlsIdentity } from './files.js';
import type { PeerCheck } from './peers.js';

/** The service's own `@grpc/grpc-js`, 1.14 or later. It takes credentials from no other copy of the package. */
export type Grpc = Pick<typeof GrpcJs, 'experimental' | 'ServerInterceptingCall' | 'status'>;

function providerOf(files: IdentityFiles): GrpcJs.experimental.CertificateProvider {
  const watches = new Map<unknown, () => void>();
  const adding =
    <Update>(updateOf: (identity: TlsIdentity) => Update) =>
    (listener: (update: Update) => void): void => {
      const send = (): void => listener(updateOf(files.get()));
      watches.set(listener, files.watch(send));
      // A server is not ready for it until this call has returned.
      process.nextTick(send);
    };
  function remove(listener: unknown): void {
    watches.get(listener)?.();
    watches.delete(listener);
  }
  return {
    addCaCertificateListener: adding(({ ca }) => ({ caCertificate: Buffer.from(ca) })),
    addIdentityCertificateListener: adding(({ key, cert }) => ({
      privateKey: Buffer.from(key),
      certificate: Buffer.from(cert),
    })),
    removeCaCertificateListener: remove,
    removeIdentityCertificateListener: remove,
  };
}

export function grpcClientCredentials(grpc: Grpc, files: IdentityFiles, check: PeerCheck): GrpcJs.ChannelCredentials {
  const provider = providerOf(files);
  return grpc.experimental.createCertificateProviderChannelCredentials(provider, provider, {
    rejectUnauthorized: true,
    checkServerIdentity: (_host, certificate) => check(certificate),
  });
}

/** grpc-js has no hook in the handshake, so a client that `check` refuses gets PERMISSION_DENIED for each call. */
export function grpcServerCredentials(grpc: Grpc, files: IdentityFiles, check: PeerCheck): GrpcJs.ServerCredentials {
  const { createCertificateProviderServerCredentials, createServerCredentialsWithInterceptors } = grpc.experimental;
  const authorise: GrpcJs.ServerInterceptor = (_method, call) =>
    new grpc.ServerInterceptingCall(call, {
      start: (listen) =>
        listen({
          onReceiveMetadata(metadata, proceed) {
            const fault = check(call.getAuthContext().sslPeerCertificate);
            if (fault) call.sendStatus({ code: grpc.status.PERMISSION_DENIED, details: fault.message });
            else proceed(metadata);
          },
        }),
    });
  const provider = providerOf(files);
  const tls = createCertificateProviderServerCredentials(provider, provider, true);
  return createServerCredentialsWithInterceptors(tls, [authorise]);
}
