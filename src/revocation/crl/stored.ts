import { z } from 'zod';
import { SHARED_ISSUERS_KIND } from '../../ca/issuers/delegated-issuer.js';
import { type Records, recordsOf } from '../../store/records.js';
import type { Store } from '../../store/store.js';

const storedCrl = z.strictObject({
  subject: z.string(),
  pem: z.string(),
  thisUpdate: z.number(),
  nextUpdate: z.number().optional(),
  /** For a CRL of our own: a digest of its serials, and its CRL number. */
  own: z.strictObject({ serials: z.string(), number: z.number() }).optional(),
  /** Set once the CA is no longer on any chain of ours. */
  dropAt: z.number().optional(),
});

/** The latest CRL of one CA, named by its `caId`. It is kept for as long as a leaf under that CA may be valid. */
export type StoredCrl = z.output<typeof storedCrl>;

export function storedCrls(store: Store): Records<StoredCrl> {
  return recordsOf(store, 'crl', storedCrl);
}

const storedIssuer = z.strictObject({
  /** Who certified it: the fingerprints of its parent's path, or the name of an upstream. */
  parent: z.string(),
  /** PEM: its certificate, and so on up to the root. */
  chain: z.string(),
  sealedKey: z.string(),
  createdAt: z.number(),
  /** By then its CRL has reached every peer. */
  signsFrom: z.number(),
  notAfter: z.number(),
  crl: storedCrl,
});

/** A delegated issuer, in one record with its CRL, so that neither is ever there without the other. */
export type StoredIssuer = z.output<typeof storedIssuer>;

export function storedIssuers(store: Store): Records<StoredIssuer> {
  return recordsOf(store, SHARED_ISSUERS_KIND, storedIssuer);
}

/** Whether peers may be checking CRLs already. */
export async function hasCrls(store: Store): Promise<boolean> {
  return (await storedCrls(store).list()).length + (await storedIssuers(store).list()).length > 0;
}
