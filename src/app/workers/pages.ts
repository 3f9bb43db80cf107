import { Counter, collectDefaultMetrics, Gauge, Registry } from 'prom-client';
import type { Problems } from '../../runtime/problems.js';
import type { Page, Routes } from '../../server/http.js';
import { familiesOf, type MergedMetrics } from '../../server/merged-metrics.js';
import type { WorkerProcess } from './launch.js';
import type { WorkerPool } from './pool.js';

export interface PoolPages {
  readonly routes: Routes;
  /** Fetches every worker's metrics, so that few are lost when one ends. */
  poll(): Promise<void>;
}

const PRIMARY = 0;
const NO_WORKER: Page = { status: 503, body: 'no worker is serving\n' };

/** The pages of the whole server, from those of its workers. */
export function pagesOf(pool: WorkerPool, merged: MergedMetrics, problems: Problems): PoolPages {
  const own = primaryMetrics(pool, problems);
  /** A worker that hangs accepts no connections, so pages do not wait for it. */
  const responsive = (): WorkerProcess[] => pool.serving().filter((worker) => worker.readiness());

  async function fetchMetrics(worker: WorkerProcess): Promise<void> {
    // If it does not answer, its last figures stand.
    const families = await worker.call('metrics').catch(() => undefined);
    if (families && worker.serving()) merged.update(worker.id, families);
  }

  async function fromAnyWorker(path: string): Promise<Page> {
    for (const { call } of responsive()) {
      const page = await call('page', path).catch(() => undefined);
      if (page) return page;
    }
    return NO_WORKER;
  }

  return {
    poll: async () => void (await Promise.all(responsive().map(fetchMetrics))),
    routes: {
      ...Object.fromEntries(pool.paths.map((path) => [path, fromAnyWorker])),
      '/healthz': () => ({ body: 'ok\n' }),
      // Any worker may accept a connection, so each has to be ready. None is asked, so none can delay a probe.
      '/readyz'() {
        const pages = pool.serving().flatMap((worker) => worker.readiness() ?? []);
        return pages.find(({ status = 200 }) => status !== 200) ?? pages[0] ?? NO_WORKER;
      },
      async '/metrics'() {
        await Promise.all(responsive().map(fetchMetrics));
        merged.update(PRIMARY, await familiesOf(own));
        return { type: own.contentType, body: await merged.registry().metrics() };
      },
    },
  };
}

function primaryMetrics(pool: WorkerPool, problems: Problems): Registry {
  const register = new Registry();
  const registers = [register];
  collectDefaultMetrics({ register, eventLoopMonitoringPrecision: 100 });
  new Gauge({
    name: 'castellan_workers',
    help: 'Workers that are serving.',
    registers,
    collect() {
      this.set(pool.serving().length);
    },
  });
  new Counter({
    name: 'castellan_worker_restarts_total',
    help: 'Workers started in the place of one that ended.',
    registers,
    collect() {
      this.reset();
      this.inc(pool.restarts());
    },
  });
  new Gauge({
    name: 'castellan_ready',
    help: '1 while there is a worker, and every worker can sign.',
    aggregator: 'min',
    registers,
    collect() {
      this.set(Number(pool.serving().length > 0));
    },
  });
  new Gauge({
    name: 'castellan_problem',
    help: '1 for each topic on which something is wrong now. The log has the cause.',
    labelNames: ['topic'],
    aggregator: 'min',
    registers,
    collect() {
      this.reset();
      for (const topic of problems.current().keys()) this.set({ topic }, 1);
    },
  });
  return register;
}
