import { z } from 'zod';
import { type Records, recordsOf } from '../../store/records.js';
import type { Store } from '../../store/store.js';

const storedCrl = z.strictObject({
  subject: z.string(),
  pem: z.string(),
  thisUpdate: z.number(),
  nextUpdate: z.number().optional(),
  /** For a list of our own: a digest of its serials, and its CRL number. */
  own: z.strictObject({ serials: z.string(), number: z.number() }).optional(),
  /** Set once the CA is no longer on any chain of ours. */
  dropAt: z.number().optional(),
});

/** The latest list of one CA, named by its `caId`. It is kept for as long as a leaf under that CA may be valid. */
export type StoredCrl = z.output<typeof storedCrl>;

export function storedCrls(store: Store): Records<StoredCrl> {
  return recordsOf(store, 'crl', storedCrl);
}
