import { z } from 'zod';
import { type Records, recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';

const latestCertificate = z.strictObject({
  issuedAt: z.number(),
  notAfter: z.number(),
  /** The CA record's, which tells which roots the machine was given. */
  epoch: z.number(),
  /** {@link shortCaId} of the root that it chains to. */
  root: z.string().optional(),
});

/** What a machine was last issued, under its enrolment's name. It is for people to read: no decision depends on it. */
export type LatestCertificate = z.output<typeof latestCertificate>;

export function latestCertificates(store: Store): Records<LatestCertificate> {
  return recordsOf(store, 'latest-certificate', latestCertificate);
}

/** Enough to tell one CA's roots apart, in a record that every machine has. */
export const shortCaId = (caId: string): string => caId.slice(0, 12);
