import { remoteAdmin } from '../admin/remote/call.js';
import { readRecord } from '../ca/context.js';
import type { Config } from '../config/schema.js';
import { distributes } from '../distribution/settings.js';
import { formatAddress } from '../runtime/address.js';
import { building } from '../runtime/cleanup.js';
import type { Problems } from '../runtime/problems.js';
import { SECOND } from '../runtime/time.js';
import { descriptorWarning, maxGrpcConnections } from '../server/descriptors.js';
import { handshakeReporter } from '../server/failed-handshakes.js';
import { startGrpc } from '../server/grpc.js';
import { startHttp } from '../server/http.js';
import { createMetrics, type Metrics } from '../server/metrics.js';
import { auditedSource, selfIssued } from '../server/serving-certificate.js';
import { fromFiles } from '../server/serving-files.js';
import { startAuthority } from './authority.js';
import { startControllers } from './controllers.js';
import { type Extensions, openCore } from './core.js';
import { startCrls } from './crls.js';
import { startFederation } from './federation.js';
import { startFleetMetrics } from './fleet.js';
import { startHealth } from './health.js';
import { openPipeline } from './issuance.js';
import { startJwt } from './jwt.js';
import { pagesOf } from './pages.js';

export interface RunningCa {
  /** Where CreateCertificate is served, as `HOST:PORT`. */
  readonly address: string;
  /** Where health, metrics and the bundle are served. */
  readonly httpAddress: string;
  /** The current trust bundle, as PEM. */
  roots(): string;
  /** Lets calls under way end, and closes everything. */
  stop(): Promise<void>;
}

/** What a worker has done differently, since its metrics and pages are only a part of the server's. */
export interface WorkerOutputs {
  /** The server is running already, so an empty store is a loss and no first start. */
  readonly joining: boolean;
  readonly metrics: Metrics;
  readonly startHttp: typeof startHttp;
}

const TICK = SECOND / 2;

/** `currentConfig` gives `config` with the policy and admin roles that are in force now. */
export function serve(
  config: Config,
  extensions: Extensions = {},
  outputs?: WorkerOutputs,
  currentConfig: () => Config = () => config,
): Promise<RunningCa & { readonly problems: Problems }> {
  return building(async (cleanup) => {
    const core = await openCore(config, extensions, true);
    cleanup.add(core.close);
    // First, so that what the start itself does is audited.
    core.auditLog();
    if (outputs?.joining && !(await readRecord(core)))
      throw new Error('the store has no CA record for this worker to join');
    const services = await startAuthority(core, outputs?.metrics ?? createMetrics(), cleanup);
    const { authority, metrics, every } = services;
    const { clock, log } = core;
    const trust = () => authority.view().trust;
    const ownVerifiers = extensions.verifiers ?? [];
    const pipeline = await openPipeline(core, { ...services, ownVerifiers, currentConfig }, cleanup);
    const jwt = await startJwt(services, pipeline.authenticator);

    const files = config.server.certificate;
    const servingSource = auditedSource(
      files ? fromFiles(files, clock) : selfIssued(authority, config.server, clock),
      core.audit,
    );
    let certificate = await servingSource();
    let stopping = false;
    const notReadyReason = await startHealth(services, () => {
      if (stopping) return 'the CA is stopping';
      const lapsed = certificate.notAfter <= clock();
      return authority.notReadyReason() ?? (lapsed ? "the server's own certificate has expired" : undefined);
    });
    metrics.gauge(
      'castellan_serving_certificate_expiry_timestamp_seconds',
      "When the server's own certificate expires.",
      () => [[certificate.notAfter / SECOND]],
    );

    const crls = await startCrls(services);
    await startControllers(services, { pipeline, crls: crls.text });
    const federation = await startFederation(config.federation, { ...services, jwt, certificate: () => certificate });
    const access = distributes(config.access)
      ? (await import('./distribution.js')).startDistribution(services, pipeline.authenticator)
      : undefined;
    const admin = remoteAdmin(
      { ...core, runningIssuer: () => authority.view().issuer },
      {
        authenticator: pipeline.authenticator,
        auditLog: core.auditLog(),
        permissions: () => ({ roles: currentConfig().admin.roles, policy: currentConfig().policy }),
      },
    );
    startFleetMetrics(services);
    const pages = await pagesOf(services, { notReadyReason, crls, jwt });

    const maxConnections = maxGrpcConnections(config.limits.connections);
    const lowered = descriptorWarning(config.limits.connections);
    if (lowered && !outputs?.joining) log.warn(lowered);
    const onFailedHandshake = handshakeReporter('grpc', metrics.countFailedHandshakes, core);
    const grpc = await startGrpc({
      ...config.server,
      onFailedHandshake,
      maxConnections,
      certificate,
      pipeline,
      log,
      trust,
      federation: federation.service,
      jwt: jwt.serviceWith(federation.jwtBundles),
      crls: crls.service,
      access,
      admin,
    });
    cleanup.add(grpc.drain);
    metrics.gauge('castellan_handshake_queue_length', 'Clients that wait for their TLS handshake to begin.', () => [
      [grpc.waitingHandshakes()],
    ]);
    grpc.setServing(!notReadyReason());
    every(TICK, 'serving-certificate', async () => {
      grpc.setServing(!notReadyReason());
      const next = await servingSource();
      if (next !== certificate) grpc.present(next);
      certificate = next;
    });
    const http = await (outputs?.startHttp ?? startHttp)(config.http.listen, pages, log);
    cleanup.add(http.close);

    return {
      address: formatAddress(grpc.address),
      httpAddress: formatAddress(http.address),
      problems: core.problems,
      roots: () => trust().rootsPem,
      async stop() {
        stopping = true;
        await grpc.drain();
        await cleanup.run();
      },
    };
  });
}
