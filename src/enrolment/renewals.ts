import { z } from 'zod';
import { MINUTE } from '../runtime/time.js';
import { type Records, recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';
import type { Enrolment } from './enrolments.js';

const presented = z.strictObject({ serial: z.string(), issuedAt: z.number() });

const renewals = z.strictObject({
  /** Of the enrolment that this belongs to. An instance that enrols anew has the same lineage. */
  enrolledAt: z.number(),
  /** The latest certificates that the machine has renewed with, in the order of their issue. */
  presented: z.array(presented),
  /** The last time that a superseded certificate was presented. */
  superseded: z.strictObject({ serial: z.string(), address: z.string(), at: z.number() }).optional(),
});

export type Presented = z.output<typeof presented>;
/** What a machine has renewed with. The record has the name of its enrolment. */
export type Renewals = z.output<typeof renewals>;

/** One later certificate proves nothing: its holder may have failed to save the next, or kept a connection open. */
const SUPERSEDED_AFTER = 2;
/** Without a ledger, issue times are in seconds. The order of these settles a tie. */
const KEPT = 8;
/** How far another replica's clock may be ahead of ours. */
const CLOCK_SKEW = MINUTE;

export function renewalRecords(store: Store): Records<Renewals> {
  return recordsOf(store, 'renewals', renewals);
}

/** `stored`, unless it is missing or was left by an earlier enrolment. */
export function renewalsOf({ enrolledAt }: Enrolment, stored: Renewals | undefined): Renewals {
  return stored?.enrolledAt === enrolledAt ? stored : { enrolledAt, presented: [] };
}

/** A certificate from a clock that was ahead is left out, or it would supersede all that follow it. */
function inOrder({ presented }: Renewals, certificate: Presented, now: number): Presented[] {
  const past = presented.filter(({ issuedAt }) => issuedAt <= now + CLOCK_SKEW);
  if (past.some(({ serial }) => serial === certificate.serial)) return past;
  return [...past, certificate].sort((a, b) => a.issuedAt - b.issuedAt);
}

export function isSuperseded(history: Renewals, certificate: Presented, now: number): boolean {
  const latest = inOrder(history, certificate, now).slice(-SUPERSEDED_AFTER);
  return !latest.some(({ serial }) => serial === certificate.serial);
}

/** Gives `history` itself if it has the certificate already. */
export function withPresented(history: Renewals, certificate: Presented, now: number): Renewals {
  if (history.presented.some(({ serial }) => serial === certificate.serial)) return history;
  return { ...history, presented: inOrder(history, certificate, now).slice(-KEPT) };
}

/** Gives `history` itself if it had such a note within the minute, so that a clone cannot flood the store. */
export function withSuperseded(history: Renewals, note: NonNullable<Renewals['superseded']>): Renewals {
  const isRecent = history.superseded && Math.abs(note.at - history.superseded.at) < MINUTE;
  return isRecent ? history : { ...history, superseded: note };
}
