import { z } from 'zod';
import { type Records, recordsOf } from './records.js';
import type { Store } from './store.js';

// A restore or a migration writes this record first and the authority record last. A store that has the one and not
// the other is half filled, and only the same transfer may go on with it.

export const TRANSFER_KIND = 'transfer';
export const TRANSFER_NAME = 'origin';

const mark = z.strictObject({
  /** Tells one backup, or one migrated CA, from another. */
  origin: z.string(),
  /** Of the records that were read from there. */
  digest: z.string(),
});

export function transferMarks(store: Store): Records<z.output<typeof mark>> {
  return recordsOf(store, TRANSFER_KIND, mark);
}
