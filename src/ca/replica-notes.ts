import { randomBytes } from 'node:crypto';
import { hostname } from 'node:os';
import { z } from 'zod';
import { inSlices, nextTurn } from '../runtime/slices.js';
import { type Clock, MINUTE } from '../runtime/time.js';
import { ISSUER_NOTES_KIND, PROBLEM_NOTES_KIND } from '../store/bookkeeping.js';
import { codecOf } from '../store/records.js';
import type { Store, StoredValue } from '../store/store.js';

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
  const { encode, decode, parse } = codecOf(kind, schema);

  /** A note may list thousands of machines, so each step with one has its own turn of the event loop. */
  async function* everyNote(store: Store): AsyncGenerator<StoredValue> {
    await nextTurn();
    const notes = await store.list(kind);
    await nextTurn();
    yield* inSlices(notes);
  }

  return {
    async read({ store, clock }) {
      const notes: Note<State>[] = [];
      for await (const { name, value } of everyNote(store)) notes.push(decode(name, value));
      return notes.filter(({ seenAt }) => clock() < seenAt + SILENCE);
    },
    writer({ store, clock }) {
      const name = randomBytes(8).toString('hex');
      let written: { text?: string; at: number } = { at: 0 };

      /** It fails if another replica has just deleted the note as stale. The next call then writes it anew. */
      async function write(note: Note<State>): Promise<boolean> {
        await nextTurn();
        const text = encode(note);
        await nextTurn();
        return (await store.put(kind, name, text, (await store.get(kind, name))?.version)) !== undefined;
      }

      return async (state) => {
        const [now, text] = [clock(), state && JSON.stringify(state)];
        if (text === written.text && (!state || Math.abs(now - written.at) < HEARTBEAT)) return;
        if (state && !(await write({ host: hostname(), ...state, seenAt: now }))) return;
        for await (const note of everyNote(store)) {
          if (note.name === name ? !state : Math.abs(now - parse(note.name, note.value).seenAt) >= SILENCE)
            await store.delete(kind, note.name, note.version);
        }
        written = { text, at: now };
      };
    },
  };
}
