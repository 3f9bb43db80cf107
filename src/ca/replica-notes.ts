import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { z } from 'zod';
import { inSlices, nextTurn } from '../runtime/slices.js';
import { type Clock, MINUTE } from '../runtime/time.js';
import { ISSUER_NOTES_KIND, PROBLEM_NOTES_KIND } from '../store/bookkeeping.js';
import { codecOf, recordsOf, type Versioned } from '../store/records.js';
import type { Store } from '../store/store.js';

// `castellan status` runs in a process of its own, and learns from these what only a running replica knows.

const HEARTBEAT = MINUTE;
/** A replica that has been silent for this long is taken to be gone. */
const SILENCE = 5 * HEARTBEAT;

interface NoteContext {
  readonly store: Store;
  readonly clock: Clock;
}

type Note<State> = State & { readonly host: string; readonly seenAt: number };

export interface Notes<State> {
  /** Those of the replicas that are running. */
  read(context: NoteContext): Promise<Note<State>[]>;
  /**
   * Gives a function to call often with this replica's state, or with nothing to take its note away. It writes on a
   * change, and otherwise once a minute.
   */
  writer(context: NoteContext): (state?: State) => Promise<void>;
}

export const noteStamp = { host: z.string(), seenAt: z.number() };

/** When a replica's delegated issuer expires, and why that cannot be renewed. */
export const issuerNotes = notesOf<{ signsUntil: number; problem?: string }>(
  ISSUER_NOTES_KIND,
  z.strictObject({ ...noteStamp, signsUntil: z.number(), problem: z.string().optional() }),
);

/** A replica's open problems, by topic. A healthy one keeps no note. */
export const problemNotes = notesOf<{ problems: Record<string, string> }>(
  PROBLEM_NOTES_KIND,
  z.strictObject({ ...noteStamp, problems: z.record(z.string(), z.string()) }),
);

export function notesOf<State extends object>(kind: string, schema: z.ZodType<Note<State>>): Notes<State> {
  const { decode } = codecOf(kind, schema);

  /** A note may list thousands of machines, so they are decoded in slices. */
  async function* everyNote(store: Store): AsyncGenerator<Versioned<Note<State>>> {
    await nextTurn();
    for await (const { name, value, version } of inSlices(await store.list(kind)))
      yield { name, value: decode(name, value), version };
  }

  return {
    async read({ store, clock }) {
      const notes: Note<State>[] = [];
      for await (const { value } of everyNote(store)) if (clock() < value.seenAt + SILENCE) notes.push(value);
      return notes;
    },
    writer({ store, clock }) {
      const notes = recordsOf(store, kind, schema);
      const name = randomBytes(8).toString('hex');
      let written: { text?: string; at: number } = { at: 0 };

      return async (state) => {
        const [now, text] = [clock(), state && JSON.stringify(state)];
        if (text === written.text && (!state || Math.abs(now - written.at) < HEARTBEAT)) return;
        await nextTurn();
        if (state) await notes.update(name, () => ({ host: hostname(), ...state, seenAt: now }));
        for await (const other of everyNote(store)) {
          if (other.name === name ? !state : Math.abs(now - other.value.seenAt) >= SILENCE) await notes.delete(other);
        }
        written = { text, at: now };
      };
    },
  };
}
