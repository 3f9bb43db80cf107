import { requireRecord } from '../../src/ca/continuity/creation.js';
import { scratch } from './directory.js';
import { movableClock, openTestCore, startEmbedded } from './embedded.js';
import { testScheduler } from './scheduler.js';

/** One data directory and one clock. Its replicas do their background work only when a test ticks them. */
export function deployment(settings: Record<string, unknown> = {}) {
  const [dataDir, clock] = [scratch(), movableClock()];
  const shared = { dataDir, rotation: { auto: false }, ...settings };
  /** What a command works on: a process that knows nothing but what the store says. */
  const command = (own: Record<string, unknown> = {}) => openTestCore({ ...shared, ...own }, { clock });

  async function start(own: Record<string, unknown> = {}) {
    const ca = await startEmbedded({ ...shared, ...own }, { clock, scheduler: testScheduler({ timers: false }) });
    const problems = async () =>
      [...(await ca.text('/metrics')).matchAll(/^castellan_problem\{topic="(.+)"\} 1/gm)].map(([, topic]) => topic);
    return { ...ca, problems };
  }

  async function emergency() {
    const core = await command();
    return (await core.rotation.emergency((await requireRecord(core)).epoch, { keepNew: false })).record;
  }
  return { dataDir, clock, command, start, emergency };
}
