import { countMachines, type MachineFilter } from '../admin/fleet.js';
import { explain } from '../runtime/errors.js';
import { MINUTE } from '../runtime/time.js';
import type { Services } from './services.js';

/** A count reads every machine's records, which is too much work for each scrape. */
const INTERVAL = 5 * MINUTE;

/** Keeps the metrics of enrolled machines. The start does not wait for the first count. */
export function startFleetMetrics({ core, metrics, cleanup }: Services): void {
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
  const first = count();
  cleanup.add(() => first);
  cleanup.add(core.repeat(INTERVAL, () => first.then(count)));
}
