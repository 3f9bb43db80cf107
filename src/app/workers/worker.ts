import cluster from 'node:cluster';
import { parseSettings } from '../../config/parse.js';
import { type Config, configSchema } from '../../config/schema.js';
import { explain } from '../../runtime/errors.js';
import { createLog } from '../../runtime/log.js';
import { repeat } from '../../runtime/repeat.js';
import { MINUTE } from '../../runtime/time.js';
import { type Page, type Routes, routeFor } from '../../server/http.js';
import { familiesOf } from '../../server/merged-metrics.js';
import { createMetrics } from '../../server/metrics.js';
import { keepHeapSmall } from '../heap.js';
import { serve } from '../serve.js';
import { channel, type PrimaryCalls } from './channel.js';
import { HEARTBEAT_INTERVAL } from './watchdog.js';

// The program that each worker runs: a whole replica, whose pages and audit lines go out through the primary. If the
// primary dies, node:cluster ends the worker.

const worker = cluster.worker;
if (!worker) throw new Error('only `castellan serve` runs this file');
keepHeapSmall();

let stop = (): void => {};
const stopped = new Promise<void>((resolve) => {
  stop = resolve;
});
// A terminal or systemd signals every process at once. Only the primary takes a second signal to mean "now".
process.on('SIGTERM', stop).on('SIGINT', stop);
// It is the primary that reopens the audit file and rereads the configuration.
process.on('SIGHUP', () => {});

let pages: Routes = {};
const page = async (path: string): Promise<Page> => routeFor(pages, path)?.(path) ?? { status: 404, body: '' };
let reloaded: Config | undefined;
const metrics = createMetrics();
const call = channel<PrimaryCalls>(
  worker,
  {
    page,
    metrics: () => familiesOf(metrics.registry),
    reload({ settings, directory }) {
      reloaded = parseSettings(configSchema, settings, 'the configuration', directory);
    },
    stop,
  },
  MINUTE,
);
const heartbeat = async (): Promise<void> => call('heartbeat', await page('/readyz'));

try {
  const { settings, directory, port, joining } = await call('settings');
  const config = parseSettings(configSchema, settings, 'the configuration', directory);
  const server = { ...config.server, listen: { ...config.server.listen, port } };
  const ca = await serve(
    { ...config, server, audit: {} },
    { log: createLog(config.log.level, { worker: worker.id }) },
    {
      joining,
      metrics: { ...metrics, totals: async () => call('totals', await metrics.totals()) },
      async startHttp(address, routes) {
        pages = routes;
        return { address, close: async () => {} };
      },
    },
    () => reloaded ?? config,
  );
  await heartbeat();
  // The call times out if the primary is paused, which is no reason to stop serving.
  repeat(HEARTBEAT_INTERVAL, () => heartbeat().catch(() => {}));
  await call('serving', { address: ca.address, paths: Object.keys(pages) });
  await stopped;
  await call('draining');
  await ca.stop();
  process.exit(0);
} catch (error) {
  await call('failed', { name: error instanceof Error ? error.name : 'Error', message: explain(error) });
  process.exit(1);
}
