import { z } from 'zod';
import { type Records, recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';

// A command cannot write to a server's standard output, and may run on another host. So it leaves its lines in the
// store, and a server moves them to its audit log. All are in one record, so that looking costs one read.

export const OUTBOX_KIND = 'audit-outbox';
export const OUTBOX_NAME = 'all';
/** Half of what a Kubernetes Secret holds. */
export const MAX_OUTBOX_BYTES = 512 * 1024;

const entry = z.strictObject({
  id: z.string(),
  /** The event, as JSON. */
  line: z.string(),
  /** When a command announced it, or a server took it. Others leave it alone for a while. */
  heldAt: z.number().optional(),
});

const outbox = z.strictObject({
  entries: z.array(entry),
  /** How many lines found it full. */
  dropped: z.number(),
});

export type OutboxEntry = z.output<typeof entry>;
export type Outbox = z.output<typeof outbox>;

export const EMPTY_OUTBOX: Outbox = { entries: [], dropped: 0 };

export const outboxIn = (store: Store): Records<Outbox> => recordsOf(store, OUTBOX_KIND, outbox);
