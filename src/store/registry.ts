import { join } from 'node:path';
import { z } from 'zod';
import type { KubernetesContext } from '../kubernetes/context.js';
import { building } from '../runtime/cleanup.js';
import { secret } from '../runtime/settings.js';
import type { Ledger } from './ledger.js';
import type { Store } from './store.js';

export const storeSettings = z.discriminatedUnion('type', [
  z.strictObject({ type: z.literal('sqlite') }),
  z.strictObject({ type: z.literal('postgres'), url: secret }),
  z.strictObject({ type: z.literal('kubernetes') }),
]);

export interface Storage {
  readonly store: Store;
  /** Absent where the store is no place for a row per certificate. */
  readonly ledger?: Ledger;
}

export interface StorageContext extends KubernetesContext {
  readonly dataDir: string;
  /** A server keeps the SQLite ledger in other threads. A command has no requests to keep waiting. */
  readonly serving: boolean;
  /** Hears that a database file was removed or replaced while in use. */
  onLoss?(part: 'store' | 'ledger', what: string): void;
}

export async function openStorage(settings: z.output<typeof storeSettings>, context: StorageContext): Promise<Storage> {
  switch (settings.type) {
    case 'sqlite': {
      const [{ sqliteStore }, openLedger] = await Promise.all([
        import('./sqlite-store.js'),
        context.serving
          ? import('./sqlite-threaded-ledger.js').then((module) => module.threadedSqliteLedger)
          : import('./sqlite-ledger.js').then((module) => module.sqliteLedger),
      ]);
      // Two files, so that a busy ledger never makes a token or a rotation step wait for its lock.
      const store = await sqliteStore(join(context.dataDir, 'state.db'), (what) => context.onLoss?.('store', what));
      return withLedger(
        store,
        openLedger(join(context.dataDir, 'ledger.db'), (what) => context.onLoss?.('ledger', what)),
      );
    }
    case 'postgres': {
      const [{ postgresStore }, { postgresLedger }] = await Promise.all([
        import('./postgres-store.js'),
        import('./postgres-ledger.js'),
      ]);
      return withLedger(await postgresStore(settings.url), postgresLedger(settings.url));
    }
    case 'kubernetes': {
      const { kubernetesStore } = await import('./kubernetes-store.js');
      return { store: kubernetesStore(await context.kubernetes()) };
    }
  }
}

/** Whether another process is known to have the store open. Only SQLite can tell. */
export async function isInUse(
  settings: z.output<typeof storeSettings>,
  { dataDir }: Pick<StorageContext, 'dataDir'>,
): Promise<boolean> {
  return (
    settings.type === 'sqlite' && (await import('./sqlite-database.js')).isOpenElsewhere(join(dataDir, 'state.db'))
  );
}

function withLedger(store: Store, opening: Promise<Ledger>): Promise<Storage> {
  return building(async (cleanup) => {
    cleanup.add(store.close);
    return { store, ledger: await opening };
  });
}
