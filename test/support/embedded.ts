import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import type { Extensions } from '../../src/app/core.js';
import { directSink } from '../../src/audit/sink.js';
import type { Settings } from '../../src/config/schema.js';
import { createLog } from '../../src/runtime/log.js';
import { trackProblems } from '../../src/runtime/problems.js';
import { repeat } from '../../src/runtime/repeat.js';
import { scratch } from './directory.js';
import { testScheduler } from './scheduler.js';

// The CA in the test's own process, where its clock can be moved.

const opened: (() => unknown)[] = [];
export const closeAfterFile = (close: () => unknown) => void opened.push(close);

/** A clock that runs, and can also be moved. */
export function movableClock() {
  let [offset, leapt] = [0, 0];
  return Object.assign(() => Date.now() + offset + leapt, {
    /** As if this much time had passed. */
    advance(by: number) {
      offset += by;
    },
    /** Sets the wall clock, though no time has passed. */
    leap(by: number) {
      leapt += by;
    },
    steady: () => Date.now() + offset,
  });
}

/** A test's own clock stands for time that passes, unless it is told to leap. */
function withSteadyClock(extensions: Extensions): Extensions {
  const clock = extensions.clock as ReturnType<typeof movableClock> | undefined;
  return { steadyClock: clock?.steady ?? clock, ...extensions };
}

export function testContext(clock: () => number = Date.now) {
  const log = createLog('silent');
  const server = { serverId: 'spiffe://cluster.local/castellan', serverHosts: [] };
  const audit = directSink(() => {}, {});
  return { trustDomain: 'cluster.local', clock, repeat, log, audit, problems: trackProblems(log), ...server };
}

async function configOf(settings: Record<string, unknown>) {
  // Loaded here, so that a test file that starts no CA does not pay for it.
  const [{ loadConfig }, { testSettings }] = await Promise.all([
    import('../../src/config/load.js'),
    import('./castellan.js'),
  ]);
  const defaults = { dataDir: scratch(), audit: { file: join(scratch(), 'audit.log') }, log: { level: 'silent' } };
  // Few enough that `check` has no warning, whatever this machine's limit on open files.
  const limits = { connections: 500, ...(settings.limits as object) };
  return loadConfig(testSettings({ ...defaults, ...settings, limits }) as Settings);
}

/** What an admin command works on. */
export async function openTestCore(settings: Record<string, unknown> = {}, extensions: Extensions = {}) {
  const { openCore } = await import('../../src/app/core.js');
  const core = await openCore(await configOf(settings), withSteadyClock(extensions));
  opened.push(core.close);
  // Time that a test lets pass does so for a database server too.
  if (extensions.clock && core.store.now) core.store.now = async () => core.steadyClock();
  return core;
}

/** What a test puts in `reloaded` takes effect as if the settings had been reloaded. */
export async function startEmbedded(
  settings: Record<string, unknown> = {},
  extensions: Extensions = {},
  reloaded = {},
) {
  const [{ serve }, { auditOf, callerOf }] = await Promise.all([
    import('../../src/app/serve.js'),
    import('./castellan.js'),
  ]);
  const config = await configOf(settings);
  const scheduler = (extensions.scheduler as ReturnType<typeof testScheduler>) ?? testScheduler();
  const ca = await serve(config, { ...withSteadyClock(extensions), scheduler }, undefined, () => ({
    ...config,
    ...reloaded,
  }));
  opened.push(ca.stop);
  return {
    ...ca,
    ...callerOf(ca.address, ca.httpAddress),
    config,
    /** Runs the server's background work now. */
    tick: scheduler.tick,
    ...auditOf(() => readFileSync(config.audit.file ?? '', 'utf8')),
  };
}

export async function stopEmbedded() {
  for (const stop of opened.splice(0).reverse()) await stop();
}
