import { setTimeout as sleep } from 'node:timers/promises';
import { logVerbosity, Server, ServerCredentials, setLogVerbosity } from '@grpc/grpc-js';
import { HealthImplementation } from 'grpc-health-check';
import type { RemoteAdmin } from '../admin/remote/call.js';
import type { Trust } from '../ca/trust.js';
import { AccessService } from '../generated/castellan/v1/access.js';
import { CrlsService } from '../generated/castellan/v1/crls.js';
import { type FederationServer, FederationService } from '../generated/castellan/v1/federation.js';
import { JwtSvidsService } from '../generated/castellan/v1/jwt.js';
import { type TrustServer, TrustService } from '../generated/castellan/v1/trust.js';
import { IstioCertificateServiceService } from '../generated/istio/v1/auth/ca.js';
import type { Pipeline } from '../issuance/pipeline.js';
import type { Address } from '../runtime/address.js';
import type { Log } from '../runtime/log.js';
import { MINUTE, SECOND } from '../runtime/time.js';
import type { EnvoyConfigService } from './access-service.js';
import { adminDefinition, adminService } from './admin-service.js';
import { certificateService } from './certificate-service.js';
import type { CrlService } from './crl-service.js';
import type { OnFailedHandshake } from './failed-handshakes.js';
import { type JwtService, jwtHandlers } from './jwt-service.js';
import { addReflection } from './reflection.js';
import type { ServingCertificate } from './serving-certificate.js';
import { dropStalledCalls } from './stalled-calls.js';
import { listenTls } from './tls-listener.js';

export const MAX_MESSAGE_BYTES = 64 * 1024;

export interface GrpcOptions {
  readonly listen: Address;
  readonly maxConnections: number;
  readonly maxConnectionAge: number;
  readonly maxConnectionIdle: number;
  readonly drainTimeout: number;
  readonly certificate: ServingCertificate;
  readonly pipeline: Pipeline;
  readonly federation: FederationServer;
  readonly crls: CrlService;
  readonly jwt: JwtService;
  readonly access?: EnvoyConfigService;
  readonly admin: RemoteAdmin;
  readonly log: Log;
  readonly onFailedHandshake: OnFailedHandshake;
  trust(): Trust;
}

export interface GrpcServer {
  readonly address: Address;
  present(certificate: ServingCertificate): void;
  setServing(serving: boolean): void;
  waitingHandshakes(): number;
  /** Takes no more calls, and gives those under way `drainTimeout` to end. */
  drain(): Promise<void>;
}

export async function startGrpc(options: GrpcOptions): Promise<GrpcServer> {
  const { certificate, maxConnections, pipeline, log, trust } = options;
  // grpc-js logs, in full, any header that it finds malformed, and that may be a token.
  if (!process.env.GRPC_VERBOSITY) setLogVerbosity(logVerbosity.NONE);
  const server = new Server({
    'grpc.enable_channelz': 0,
    'grpc.max_receive_message_length': MAX_MESSAGE_BYTES,
    'grpc.max_concurrent_streams': 1000,
    'grpc-node.max_session_memory': 32,
    // Recycling spreads clients over replicas, and makes a VM present the certificate that it has got since.
    'grpc.max_connection_age_ms': options.maxConnectionAge,
    'grpc.max_connection_age_grace_ms': 30 * SECOND,
    'grpc.max_connection_idle_ms': options.maxConnectionIdle,
    'grpc.keepalive_time_ms': 2 * MINUTE,
    'grpc.keepalive_timeout_ms': 20 * SECOND,
    interceptors: [dropStalledCalls((peer) => tls.drop(peer))],
  });
  const injector = server.createConnectionInjector(ServerCredentials.createInsecure());

  const pems = (certificates: Trust['roots']): string[] => certificates.map(({ pem }) => pem);
  const trustService: TrustServer = {
    getRoots: (_call, reply) => reply(null, { roots: pems(trust().roots), formerRoots: pems(trust().formerRoots) }),
  };
  const health = new HealthImplementation();
  let serving: boolean | undefined;
  function setServing(next: boolean): void {
    if (next === serving) return;
    serving = next;
    for (const service of ['', 'istio.v1.auth.IstioCertificateService'])
      health.setStatus(service, next ? 'SERVING' : 'NOT_SERVING');
  }

  server.addService(
    IstioCertificateServiceService,
    certificateService(pipeline, { certificatesOf: (peer) => tls.certificatesOf(peer) }),
  );
  server.addService(TrustService, trustService);
  server.addService(FederationService, options.federation);
  server.addService(CrlsService, options.crls.handlers);
  server.addService(JwtSvidsService, jwtHandlers(options.jwt, { certificatesOf: (peer) => tls.certificatesOf(peer) }));
  server.addService(
    adminDefinition,
    adminService(options.admin, { certificatesOf: (peer) => tls.certificatesOf(peer) }),
  );
  if (options.access)
    server.addService(AccessService, options.access.handlers({ certificatesOf: (peer) => tls.certificatesOf(peer) }));
  health.addToServer(server);
  addReflection(server);
  const tls = await listenTls({
    address: options.listen,
    certificate,
    maxConnections,
    log,
    onFailedHandshake: options.onFailedHandshake,
    onConnection: injector.injectConnection,
  });

  return {
    address: tls.address,
    present: tls.present,
    setServing,
    waitingHandshakes: tls.waiting,
    async drain() {
      setServing(false);
      options.crls.close();
      options.access?.close();
      const drained = tls.close();
      // Its callback comes too soon: it does not wait for a session that is already closing, and on Node 24 all are.
      server.tryShutdown(() => {});
      const limit = new AbortController();
      await Promise.race([drained, sleep(options.drainTimeout, undefined, { signal: limit.signal })]);
      limit.abort();
      server.forceShutdown();
      tls.destroy();
    },
  };
}
