import type { Authority } from '../ca/authority.js';
import { type HolderReporter, holderReporter } from '../ca/holders/reporter.js';
import type { Cleanup } from '../runtime/cleanup.js';
import { SECOND } from '../runtime/time.js';
import type { Core } from './core.js';

const TOPIC = 'holders';
/** The least time between two writes of one process. */
const INTERVAL = 10 * SECOND;

/** Keeps the summary of holders, for a store that has no ledger. */
export async function startHolders(core: Core, authority: Authority, cleanup: Cleanup): Promise<HolderReporter> {
  const { problems, repeat } = core;
  const reporter = holderReporter(core, authority);
  const report = () => problems.watch(TOPIC, reporter.report);
  // Before anything is issued, so that this process is missed if it is killed.
  await report();
  cleanup.add(() => problems.watch(TOPIC, reporter.close));
  cleanup.add(repeat(INTERVAL, report));
  return reporter;
}
