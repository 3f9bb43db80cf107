import { type Authority, openAuthority } from '../authority/authority.js';
import { ensureRecord } from '../authority/estate.js';
import { formatAddress } from '../common/address.js';
import { building, type Cleanup } from '../common/cleanup.js';
import { repeat } from '../common/repeat.js';
import { withoutLeaps } from '../common/steady-clock.js';
import { MINUTE, SECOND } from '../common/time.js';
import type { Config } from '../config/schema.js';
import type { Pipeline } from '../issuance/pipeline.js';
import { startGrpc } from '../server/grpc.js';
import { type Routes, startHttp } from '../server/http.js';
import { describeKubernetes } from '../server/kubernetes-metrics.js';
import { createMetrics, describeAuthority, type Metrics } from '../server/metrics.js';
import { type ServingCertificate, selfIssued } from '../server/serving-certificate.js';
import { fromFiles } from '../server/serving-files.js';
import { controllers } from './controllers.js';
import { type Core, type Extensions, openCore } from './core.js';
import { startCrls } from './crls.js';
import { startFederation } from './federation.js';
import { openPipeline } from './issuance.js';
import { keepIssuerNote } from './issuer-note.js';
import { startStatusPage } from './status-page.js';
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

/** A running CA, as its optional features see it. */
export interface Services {
  readonly core: Core;
  readonly authority: Authority;
  readonly pipeline: Pipeline;
  readonly metrics: Metrics;
  readonly cleanup: Cleanup;
  /** What the gRPC listener presents now. */
  certificate(): ServingCertificate;
  /** The revocation lists, as PEM: undefined if there never were any, and empty once they are withdrawn. */
  crls(): string | undefined;
  /** Why this process cannot serve now, if that is so. */
  obstacle(): string | undefined;
  /** Runs `task` every `interval` until the CA stops. While it fails, `topic` is reported as a problem. */
  every(interval: number, topic: string, task: () => Promise<unknown>): void;
}

/** Starts an optional part of the server, if it is configured, and gives the HTTP pages that it adds. */
export type Feature = (services: Services) => Promise<Routes>;

const FEATURES: readonly Feature[] = [startStatusPage, controllers];
const TICK = SECOND / 2;

/** What a worker has done differently, since its metrics and pages are only a part of the server's. */
export interface Outlets {
  readonly metrics: Metrics;
  readonly startHttp: typeof startHttp;
}

export function serve(config: Config, extensions: Extensions = {}, outlets?: Outlets): Promise<RunningCa> {
  return building(async (cleanup) => {
    const core = await openCore(config, extensions);
    cleanup.add(core.close);
    const { clock, log, problems } = core;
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

    const metrics = outlets?.metrics ?? createMetrics();
    describeAuthority(metrics, authority, core);
    describeKubernetes(metrics, core);
    const pipeline = await openPipeline(
      core,
      { authority, metrics, ownVerifiers: extensions.verifiers ?? [] },
      cleanup,
    );

    const files = config.server.certificate;
    const servingSource = files ? fromFiles(files, clock) : selfIssued(authority, config.server, clock);
    let certificate = await servingSource();
    let stopping = false;
    function obstacle(): string | undefined {
      if (stopping) return 'the CA is stopping';
      return (
        authority.obstacle() ??
        (certificate.notAfter <= clock() ? "the server's own certificate has expired" : undefined)
      );
    }
    metrics.gauge('castellan_ready', '1 while this process can sign.', () => [[Number(!obstacle())]]);
    metrics.gauge(
      'castellan_serving_certificate_expiry_timestamp_seconds',
      "When the server's own certificate expires.",
      () => [[certificate.notAfter / SECOND]],
    );

    const crls = await startCrls({ core, authority, metrics, every });
    const routes: Routes = {
      '/healthz': () => ({ body: 'ok\n' }),
      '/readyz': () => ({ status: obstacle() ? 503 : 200, body: `${obstacle() ?? 'ok'}\n` }),
      '/metrics': async () => ({ type: metrics.registry.contentType, body: await metrics.registry.metrics() }),
      '/bundle.pem': () => ({ type: 'application/x-pem-file', body: authority.view().trust.rootsPem }),
      '/crl.pem': () =>
        crls()
          ? { type: 'application/x-pem-file', body: crls() ?? '' }
          : { status: 404, body: 'there are no revocation lists\n' },
    };
    const services = {
      core,
      authority,
      pipeline,
      metrics,
      cleanup,
      every,
      obstacle,
      crls,
      certificate: () => certificate,
    };
    for (const feature of FEATURES) Object.assign(routes, await feature(services));

    const trust = () => authority.view().trust;
    const grpc = await startGrpc({
      ...config.server,
      maxConnections: config.limits.connections,
      certificate,
      pipeline,
      log,
      trust,
      federation: await startFederation(config.federation, services),
    });
    cleanup.add(grpc.drain);
    grpc.setServing(!obstacle());
    every(TICK, 'serving-certificate', async () => {
      grpc.setServing(!obstacle());
      const next = await servingSource();
      if (next !== certificate) grpc.present(next);
      certificate = next;
    });
    const http = await (outlets?.startHttp ?? startHttp)(config.http.listen, routes, log);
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
