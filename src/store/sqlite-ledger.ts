import type { Ledger } from './ledger.js';
import type { OnLoss } from './sqlite-file.js';
import { type LedgerTable, openLedgerTable } from './sqlite-ledger-table.js';

/** The ledger in the caller's own thread, for a command. */
export async function sqliteLedger(file: string, onLoss?: OnLoss): Promise<Ledger> {
  return ledgerOver(await openLedgerTable(file, onLoss));
}

export function ledgerOver({ lastPosition, between, expiringAfter, ...table }: LedgerTable): Ledger {
  return {
    ...table,
    async *scan() {
      const end = await lastPosition();
      for (let batch = await between(0, end); batch.entries.length > 0; batch = await between(batch.last, end)) {
        yield batch.entries;
      }
    },
    async *unexpired(time) {
      const after = (last = { notAfter: time, position: 0 }) => expiringAfter(last);
      for (let rows = await after(); rows.length > 0; rows = await after(rows.at(-1))) yield rows;
    },
  };
}
