import { openAuthority } from '../ca/authority.js';
import { ensureRecord } from '../ca/context.js';
import type { Config } from '../config/schema.js';
import { formatAddress } from '../runtime/address.js';
import { building, type Cleanup } from '../runtime/cleanup.js';
import { withoutLeaps } from '../runtime/steady-clock.js';
import { MINUTE, SECOND } from '../runtime/time.js';
import { describeAuthority } from '../server/authority-metrics.js';
import { handshakeReporter } from '../server/failed-handshakes.js';
import { startGrpc } from '../server/grpc.js';
import { startHttp } from '../server/http.js';
import { describeKubernetes } from '../server/kubernetes-metrics.js';
import { createMetrics, type Metrics } from '../server/metrics.js';
import { auditedSource, selfIssued } from '../server/serving-certificate.js';
import { fromFiles } from '../server/serving-files.js';
import { startControllers } from './controllers.js';
import { type Core, type Extensions, openCore } from './core.js';
import { startCrls } from './crls.js';
import { startFederation } from './federation.js';
import { openPipeline } from './issuance.js';
import { keepIssuerNote } from './issuer-note.js';
import { pagesOf } from './pages.js';
import type { Services } from './services.js';
import { prune, rotateIfDue } from './upkeep.js';

export interface RunningCa {
  /** Where CreateCertificate is served, as `HOST:PORT`. */
  readonly address: string;
  /** Where health, metrics and the bundle are served. */
  readonly httpAddress: string;
  /** The roots handed out now, as PEM. */
  roots(): string;
  /** Lets calls under way end, and closes everything. */
  stop(): Promise<void>;
}

/** What a worker has done differently, since its metrics and pages are only a part of the server's. */
export interface WorkerOutputs {
  readonly metrics: Metrics;
  readonly startHttp: typeof startHttp;
}

const TICK = SECOND / 2;

export function serve(config: Config, extensions: Extensions = {}, outputs?: WorkerOutputs): Promise<RunningCa> {
  return building(async (cleanup) => {
    const core = await openCore(config, extensions);
    cleanup.add(core.close);
    // First, so that what the start itself does is audited.
    core.auditLog();
    const services = await startAuthority(core, outputs?.metrics ?? createMetrics(), cleanup);
    const { authority, metrics, every } = services;
    const { clock, log } = core;
    const trust = () => authority.view().trust;
    const pipeline = await openPipeline(core, { ...services, ownVerifiers: extensions.verifiers ?? [] }, cleanup);

    const files = config.server.certificate;
    const servingSource = auditedSource(
      files ? fromFiles(files, clock) : selfIssued(authority, config.server, clock),
      core.audit,
    );
    let certificate = await servingSource();
    let stopping = false;
    function notReadyReason(): string | undefined {
      if (stopping) return 'the CA is stopping';
      const lapsed = certificate.notAfter <= clock();
      return authority.notReadyReason() ?? (lapsed ? "the server's own certificate has expired" : undefined);
    }
    metrics.gauge('castellan_ready', '1 while this process can sign.', () => [[Number(!notReadyReason())]]);
    metrics.gauge(
      'castellan_serving_certificate_expiry_timestamp_seconds',
      "When the server's own certificate expires.",
      () => [[certificate.notAfter / SECOND]],
    );

    const crls = await startCrls(services);
    await startControllers(services, { pipeline, crls });
    const federation = await startFederation(config.federation, { ...services, certificate: () => certificate });
    const pages = await pagesOf(services, { notReadyReason, crls });

    const maxConnections = config.limits.connections;
    const onFailedHandshake = handshakeReporter('grpc', metrics.countFailedHandshakes, core);
    const grpc = await startGrpc({
      ...config.server,
      onFailedHandshake,
      maxConnections,
      certificate,
      pipeline,
      log,
      trust,
      federation,
    });
    cleanup.add(grpc.drain);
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
      roots: () => trust().rootsPem,
      async stop() {
        stopping = true;
        await grpc.drain();
        await cleanup.run();
      },
    };
  });
}

/** Opens the CA, and starts the work that keeps it and its store up to date. */
async function startAuthority(core: Core, metrics: Metrics, cleanup: Cleanup): Promise<Services> {
  const { config, clock, repeat, problems } = core;
  const every: Services['every'] = (interval, topic, task) =>
    cleanup.add(repeat(interval, () => problems.watch(topic, task)));

  await ensureRecord(core);
  if (config.rotation.auto) {
    // First, since a step that fell due while we were down may be what makes signing possible.
    await problems.watch('rotation', () => rotateIfDue(core));
    every(Math.min(MINUTE, Math.max(TICK, config.rotation.minWait / 10)), 'rotation', () => rotateIfDue(core));
  }
  const authority = await openAuthority(core);
  cleanup.add(repeat(TICK, authority.followRecord));
  cleanup.add(repeat(TICK, authority.followSources));
  await keepIssuerNote(core, authority, cleanup);
  // A clock that leaps ahead by mistake must not erase the record of certificates that are still valid.
  const steady = { ...core, clock: withoutLeaps(clock) };
  every(MINUTE, 'retention', () => prune(steady));

  describeAuthority(metrics, authority, core);
  describeKubernetes(metrics, core);
  return { core, authority, metrics, cleanup, every };
}
