import { openAuthority } from '../ca/authority.js';
import { cautiousClock } from '../ca/continuity/clock.js';
import { ensureRecord, refuseOldRecord } from '../ca/continuity/creation.js';
import { setMarker } from '../ca/continuity/marker.js';
import type { Cleanup } from '../runtime/cleanup.js';
import { lazy } from '../runtime/once.js';
import { MINUTE, SECOND } from '../runtime/time.js';
import { describeAuthority } from '../server/authority-metrics.js';
import { describeKubernetes } from '../server/kubernetes-metrics.js';
import type { Metrics } from '../server/metrics.js';
import type { Core } from './core.js';
import type { Services } from './services.js';
import { prune, rotateIfDue } from './upkeep.js';

const TICK = SECOND / 2;

/** Opens the CA, and starts the work that keeps it and its store up to date. */
export async function startAuthority(core: Core, metrics: Metrics, cleanup: Cleanup): Promise<Services> {
  const { config, store, memory, repeat, problems } = core;
  const every: Services['every'] = (interval, topic, task) =>
    cleanup.add(repeat(interval, () => problems.watch(topic, task)));
  const unlessForked = (task: () => Promise<void>) => async () => memory.forked || task();

  await ensureRecord(core);
  await refuseOldRecord(core);
  if (config.rotation.auto) {
    // First, since a step that fell due while we were down may be what makes signing possible.
    await problems.watch('rotation', () => rotateIfDue(core));
    every(
      Math.min(MINUTE, Math.max(TICK, config.rotation.minWait / 10)),
      'rotation',
      unlessForked(() => rotateIfDue(core)),
    );
  }
  const authority = await openAuthority(core);
  cleanup.add(repeat(TICK, authority.followRecord));
  cleanup.add(repeat(TICK, authority.followSources));

  // A clock that leaps ahead by mistake must not erase the record of certificates that are still valid.
  const retentionClock = lazy(() => cautiousClock(core));
  await problems.watch('retention', () => Promise.all([setMarker(store, 'in-use'), retentionClock()]));
  every(
    MINUTE,
    'retention',
    unlessForked(async () => {
      await setMarker(store, 'in-use');
      await prune(core, await (await retentionClock())());
    }),
  );

  describeAuthority(metrics, authority, core);
  describeKubernetes(metrics, core);
  return { core, authority, metrics, cleanup, every };
}
