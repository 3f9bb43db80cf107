import { openAuditOutput } from '../../audit/output.js';
import type { Config } from '../../config/schema.js';
import { formatAddress } from '../../runtime/address.js';
import { building } from '../../runtime/cleanup.js';
import type { Log } from '../../runtime/log.js';
import { type Problems, trackProblems } from '../../runtime/problems.js';
import { repeat } from '../../runtime/repeat.js';
import { SECOND } from '../../runtime/time.js';
import { startHttp } from '../../server/http.js';
import { mergedMetrics } from '../../server/merged-metrics.js';
import type { Totals } from '../../server/status-page/rates.js';
import type { RunningCa } from '../serve.js';
import type { WorkerSettings } from './channel.js';
import { launchWorker, type WorkerProcess } from './launch.js';
import { pagesOf } from './pages.js';
import { startWorkerPool } from './pool.js';

const POLL_INTERVAL = 2 * SECOND;

const plus = (a: Totals, b: Totals, sign: 1 | -1 = 1): Totals => ({
  issued: a.issued + sign * b.issued,
  refused: a.refused + sign * b.refused,
});

export interface RunningWorkers extends Omit<RunningCa, 'roots'> {
  readonly problems: Problems;
  /** Gives every worker, and each later one, these settings' policy and admin roles. */
  reload(settings: unknown): void;
}

/**
 * Runs the CA as `size` processes. This one holds no key and opens no store: it keeps the workers running, and is
 * the one writer of the audit log and the one HTTP listener.
 */
export function serveWithWorkers(
  config: Config,
  size: number,
  source: Omit<WorkerSettings, 'port' | 'joining'>,
  log: Log,
): Promise<RunningWorkers> {
  return building(async (cleanup) => {
    const problems = trackProblems(log);
    const audit = openAuditOutput(config.audit.file, problems);
    cleanup.add(audit.finish);
    const merged = mergedMetrics();
    let poolTotals: Totals = { issued: 0, refused: 0 };

    /** Until a worker has served, the store may not have a CA yet. */
    let joining = false;
    let current = source;
    /** Those that have asked for their settings. */
    const configured = new Set<WorkerProcess>();

    function launch(port: number): WorkerProcess {
      const before = poolTotals;
      let counted: Totals = { issued: 0, refused: 0 };
      const worker: WorkerProcess = launchWorker({
        settings() {
          configured.add(worker);
          return { ...current, port, joining };
        },
        audit: audit.write,
        totals(own) {
          [poolTotals, counted] = [plus(poolTotals, plus(own, counted, -1)), own];
          return plus(poolTotals, before, -1);
        },
      });
      worker.started.then(
        () => {
          joining = true;
        },
        // The pool reports that.
        () => {},
      );
      worker.ended.then(() => {
        configured.delete(worker);
        merged.retire(worker.id);
      });
      return worker;
    }

    const { listen, drainTimeout } = config.server;
    const pool = await startWorkerPool({ size, port: listen.port, drainTimeout, launch, log, problems });
    cleanup.add(pool.stop);
    const pages = pagesOf(pool, merged, problems);
    cleanup.add(repeat(POLL_INTERVAL, pages.poll));
    const http = await startHttp(config.http.listen, pages.routes, log);
    cleanup.add(http.close);

    return {
      address: pool.address,
      httpAddress: formatAddress(http.address),
      problems,
      reload(settings) {
        current = { ...source, settings };
        // A worker that is slow to answer still has the message to read, and one that has ended is replaced.
        for (const { call } of configured) call('reload', current).catch(() => {});
      },
      async stop() {
        await pool.stop();
        await cleanup.run();
      },
    };
  });
}
