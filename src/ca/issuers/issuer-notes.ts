import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { z } from 'zod';
import { type Clock, MINUTE } from '../../runtime/time.js';
import { recordsOf } from '../../store/records.js';
import type { Store } from '../../store/store.js';

// A delegated issuer is in one process's memory. `castellan status` runs in another, and learns of it from these.

const noteSchema = z.strictObject({
  host: z.string(),
  /** When its delegated issuer expires. */
  signsUntil: z.number(),
  /** Why that cannot be renewed. */
  problem: z.string().optional(),
  seenAt: z.number(),
});
export type IssuerNote = z.output<typeof noteSchema>;
export type IssuerState = Pick<IssuerNote, 'signsUntil' | 'problem'>;

const HEARTBEAT = MINUTE;
/** A replica that has been silent for this long is taken to be gone. */
const SILENCE = 5 * HEARTBEAT;

const notesIn = (store: Store) => recordsOf(store, 'issuer-notes', noteSchema);

interface NoteContext {
  readonly store: Store;
  readonly clock: Clock;
}

/** The notes of the replicas that are running, with the one that will stop signing first at the top. */
export async function readIssuerNotes({ store, clock }: NoteContext): Promise<IssuerNote[]> {
  const notes = (await notesIn(store).list()).map(({ value }) => value);
  return notes.filter(({ seenAt }) => clock() < seenAt + SILENCE).sort((a, b) => a.signsUntil - b.signsUntil);
}

/**
 * Gives a function to call often with this replica's state, or with nothing to take its note away. It writes on a
 * change, and otherwise once a minute.
 */
export function issuerNoter({ store, clock }: NoteContext): (state?: IssuerState) => Promise<void> {
  const notes = notesIn(store);
  const name = randomBytes(8).toString('hex');
  let written: IssuerNote | undefined;

  return async (state) => {
    const now = clock();
    const same = state?.signsUntil === written?.signsUntil && state?.problem === written?.problem;
    if (same && (!written || Math.abs(now - written.seenAt) < HEARTBEAT)) return;
    const note = state && { host: hostname(), ...state, seenAt: now };
    if (note) await notes.update(name, () => note);
    for (const other of await notes.list()) {
      if (other.name === name ? !note : Math.abs(now - other.value.seenAt) >= SILENCE) await notes.delete(other);
    }
    written = note;
  };
}
