import { countMachines, type MachineFilter } from '../admin/fleet.js';
import { explain } from '../runtime/errors.js';
import { MINUTE } from '../runtime/time.js';
import type { Services } from './services.js';

/** A count reads every machine's records, which is too much work for each scrape. */
const INTERVAL = 5 * MINUTE;

/** Keeps the metrics of enrolled machines. */
export async function startFleetMetrics({ core, metrics, cleanup }: Services): Promise<void> {
  let counts: ReadonlyMap<MachineFilter, number> | undefined;
  async function count(): Promise<void> {
    counts = await countMachines(core).catch((error: unknown) => {
      core.log.warn({ cause: explain(error) }, 'cannot count the enrolled machines');
      return undefined;
    });
  }
  metrics.gauge(
    'castellan_machines',
    'Machines in each state or condition.',
    () => [...(counts ?? [])].map(([state, machines]) => [machines, { state }]),
    ['state'],
  );
  await count();
  cleanup.add(core.repeat(INTERVAL, count));
}
