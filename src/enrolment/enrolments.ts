import { z } from 'zod';
import type { VerifiedCsr } from '../pki/csr.js';
import { type Records, recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';

const enrolment = z.strictObject({
  id: z.string(),
  /** The credential that the machine first came with. */
  principal: z.string(),
  attributes: z.record(z.string(), z.string()),
  enrolledAt: z.number(),
  /** When it last asked for a certificate. */
  seenAt: z.number(),
  /** The hash of the key last certified, and of the one before, which is all it has if that reply was lost. */
  keys: z.array(z.string()),
});

/** A machine that may renew by certificate. The record's name is the lineage of its certificates. */
export type Enrolment = z.output<typeof enrolment>;

export function enrolments(store: Store): Records<Enrolment> {
  return recordsOf(store, 'enrolment', enrolment);
}

export function newEnrolment(
  { id, principal, attributes }: Pick<Enrolment, 'id' | 'principal' | 'attributes'>,
  { keyHash }: VerifiedCsr,
  now: number,
): Enrolment {
  return { id, principal, attributes, enrolledAt: now, seenAt: now, keys: [keyHash] };
}
