import { building } from '../runtime/cleanup.js';
import { oneAtATime } from '../runtime/once.js';
import { packageFile } from '../runtime/package.js';
import { startThread, type Thread } from '../runtime/thread.js';
import type { Ledger } from './ledger.js';
import type { OnLoss } from './sqlite-file.js';
import { ledgerOver } from './sqlite-ledger.js';
import { isLookup, type LedgerSearches, type LedgerTable } from './sqlite-ledger-table.js';

const YOUNG_GENERATION_MB = 2;
/** The commit thread holds a few batches of rows at most. */
const OLD_GENERATION_MB = 64;

/**
 * The ledger of a server, which never waits for the disk or a lock in the caller's thread. The commit thread owns the
 * file: it writes, and reads what an index finds at once. A search that may read the whole table gets another thread.
 */
export function threadedSqliteLedger(file: string, onLoss?: OnLoss): Promise<Ledger> {
  const commits = startThread<LedgerTable>(
    "the ledger's commit thread",
    packageFile('dist/src/store/sqlite-commit-thread.js'),
    {
      workerData: file,
      resourceLimits: { maxYoungGenerationSizeMb: YOUNG_GENERATION_MB, maxOldGenerationSizeMb: OLD_GENERATION_MB },
      onNotice: onLoss,
    },
  );
  const { remote } = commits;
  const [lookUp, lastPosition] = [remote('find'), remote('lastPosition')];
  const inTurn = oneAtATime();

  function search<T>(ask: (thread: Thread<LedgerSearches>) => Promise<T>): Promise<T> {
    return inTurn(async () => {
      // Any call makes the commit thread write back a file that has been removed.
      await lastPosition();
      const thread = startThread<LedgerSearches>(
        "the ledger's search thread",
        packageFile('dist/src/store/sqlite-search-thread.js'),
        { workerData: file, resourceLimits: { maxYoungGenerationSizeMb: YOUNG_GENERATION_MB } },
      );
      return ask(thread).finally(thread.close);
    });
  }

  return building(async (cleanup) => {
    cleanup.add(commits.close);
    // A file that cannot be opened must stop the start.
    await lastPosition();
    cleanup.add(() => inTurn(remote('close')));
    return ledgerOver({
      append: remote('append'),
      find: (query) => (isLookup(query) ? lookUp(query) : search((thread) => thread.remote('find')(query))),
      holders: (query) => search((thread) => thread.remote('holders')(query)),
      verify: () => search((thread) => thread.remote('verify')()),
      lastPosition,
      between: remote('between'),
      expiringAfter: remote('expiringAfter'),
      prune: remote('prune'),
      probe: remote('probe'),
      close: cleanup.run,
    });
  });
}
