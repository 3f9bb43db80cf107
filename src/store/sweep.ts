import { nextTurn } from '../runtime/slices.js';
import type { Records, Versioned } from './records.js';

// For a server's work on every record of a kind. Each batch is read, checked and changed in one turn of the event loop.

export const SWEEP_BATCH = 250;

/** Every record, a batch at a time. It is no snapshot. */
export async function* sweep<T>(records: Records<T>): AsyncGenerator<Versioned<T>[]> {
  for await (const batch of records.batches(SWEEP_BATCH)) {
    yield batch;
    if (batch.length === SWEEP_BATCH) await nextTurn();
  }
}

/** The records that are wanted, by name. */
export async function recordsWhere<T>(records: Records<T>, isWanted: (value: T) => boolean): Promise<Versioned<T>[]> {
  const found: Versioned<T>[] = [];
  for await (const batch of sweep(records)) found.push(...batch.filter(({ value }) => isWanted(value)));
  return found;
}

/** A record that changes after it has been read is left. */
export async function deleteWhere<T>(records: Records<T>, isUnwanted: (value: T) => boolean): Promise<void> {
  for await (const batch of sweep(records)) await records.deleteAll(batch.filter(({ value }) => isUnwanted(value)));
}
