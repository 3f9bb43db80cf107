import { lull } from '../runtime/lull.js';
import type { Problems } from '../runtime/problems.js';
import type { Ledger, LedgerEntry } from './ledger.js';

/** A commit costs as much CPU as dozens of rows. A lull comes at once when idle, so only a busy server waits longer. */
const LULLS = 3;

/**
 * Appends one entry at a time, at the cost of one commit for many. Entries gather until the commit before
 * theirs has ended, and then through {@link LULLS} lulls.
 */
export function groupCommit(ledger: Ledger, problems?: Problems): (entry: LedgerEntry) => Promise<void> {
  let gathering: { entries: LedgerEntry[]; committed: Promise<void> } | undefined;
  let previous = Promise.resolve();

  async function commit(entries: LedgerEntry[], after: Promise<void>): Promise<void> {
    await after;
    for (let lulls = 0; lulls < LULLS; lulls++) await lull();
    gathering = undefined;
    await ledger.append(entries);
  }

  return (entry) => {
    if (!gathering) {
      const entries: LedgerEntry[] = [];
      gathering = { entries, committed: commit(entries, previous) };
      // The batch's own callers hear of its failure too.
      previous = gathering.committed.then(
        () => problems?.clear('ledger'),
        (error: unknown) => problems?.report('ledger', error),
      );
    }
    gathering.entries.push(entry);
    return gathering.committed;
  };
}
