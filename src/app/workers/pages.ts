import { Counter, collectDefaultMetrics, Gauge, Registry } from 'prom-client';
import type { Problems } from '../../runtime/problems.js';
import { MINUTE } from '../../runtime/time.js';
import type { Page, Routes } from '../../server/http.js';
import { familiesOf, type MergedMetrics } from '../../server/merged-metrics.js';
import type { WorkerProcess } from './launch.js';
import type { WorkerPool } from './pool.js';

export interface PoolPages {
  readonly routes: Routes;
  /** Fetches every worker's metrics, and so finds those that hang. */
  poll(): Promise<void>;
}

const PRIMARY = 0;
const LONGEST_SILENCE = MINUTE;
const NO_WORKER: Page = { status: 503, body: 'no worker is serving\n' };

/** The pages of the whole server, from those of its workers. */
export function pagesOf(pool: WorkerPool, merged: MergedMetrics, problems: Problems): PoolPages {
  const own = primaryMetrics(pool, problems);
  const silentSince = new WeakMap<WorkerProcess, number>();

  /** A worker that hangs gets no new connections, so pages do not wait for it. */
  function answering(): WorkerProcess[] {
    const heard = pool.serving().filter((worker) => !silentSince.has(worker));
    return heard.length > 0 ? heard : pool.serving();
  }

  async function fetchMetrics(worker: WorkerProcess): Promise<void> {
    try {
      const families = await worker.ask('metrics');
      if (worker.serving()) merged.update(worker.id, families);
      silentSince.delete(worker);
    } catch {
      const since = silentSince.get(worker) ?? performance.now();
      silentSince.set(worker, since);
      if (performance.now() - since > LONGEST_SILENCE) worker.kill();
    }
  }

  async function fromOne(path: string): Promise<Page> {
    for (const { ask } of answering()) {
      const page = await ask('page', path).catch(() => undefined);
      if (page) return page;
    }
    return NO_WORKER;
  }

  return {
    poll: async () => void (await Promise.all(pool.serving().map(fetchMetrics))),
    routes: {
      ...Object.fromEntries(pool.paths.map((path) => [path, () => fromOne(path)])),
      '/healthz': () => ({ body: 'ok\n' }),
      // Connections are dealt to every worker, so each has to be ready.
      async '/readyz'() {
        const answers = await Promise.all(answering().map(({ ask }) => ask('page', '/readyz').catch(() => [])));
        const pages = answers.flat();
        return pages.find(({ status }) => status !== 200) ?? pages[0] ?? NO_WORKER;
      },
      async '/metrics'() {
        await Promise.all(answering().map(fetchMetrics));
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
