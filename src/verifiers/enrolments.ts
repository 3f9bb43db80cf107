import { z } from 'zod';
import { type Records, recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';

const enrolment = z.strictObject({
  id: z.string(),
  /** The credential that the machine first came with. */
  principal: z.string(),
  attributes: z.record(z.string(), z.string()),
  enrolledAt: z.number(),
});

/** A machine that may renew by certificate. The record's name is the lineage of its certificates. */
export type Enrolment = z.output<typeof enrolment>;

export function enrolments(store: Store): Records<Enrolment> {
  return recordsOf(store, 'enrolment', enrolment);
}
