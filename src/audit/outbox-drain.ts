import { randomUUID } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { inSlices } from '../runtime/slices.js';
import { type Clock, MINUTE } from '../runtime/time.js';
import type { Store } from '../store/store.js';
import type { Audit } from './log.js';
import { EMPTY_OUTBOX, OUTBOX_NAME, type OutboxEntry, outboxIn } from './outbox.js';

/** How long an entry is left to the command that announced it, or to the server that took it. */
export const HOLD = MINUTE;

/**
 * Gives a task that moves the outbox's lines to `audit`. It takes them by compare-and-swap, so that of several servers
 * one writes each, and deletes them only once they are written, so that a crash repeats a line and loses none.
 */
export function outboxDrain(store: Store, audit: Pick<Audit, 'write' | 'flush'>, clock: Clock): () => Promise<void> {
  const records = outboxIn(store);
  let taken: OutboxEntry[] = [];

  async function take(): Promise<OutboxEntry[]> {
    const stored = await records.get(OUTBOX_NAME);
    if (!stored) return [];
    const all = [...stored.value.entries, ...lossOf(stored.value.dropped)];
    if (all.length === 0) await records.delete(stored);
    const now = clock();
    const isFree = ({ heldAt }: OutboxEntry): boolean => heldAt === undefined || Math.abs(now - heldAt) >= HOLD;
    const mine = all.filter(isFree).map((entry) => ({ ...entry, heldAt: now }));
    const entries = [...all.filter((entry) => !isFree(entry)), ...mine];
    return mine.length > 0 && (await records.put(OUTBOX_NAME, { entries, dropped: 0 }, stored.version)) ? mine : [];
  }

  /** An entry whose command has concluded it since is another line, and stays. */
  async function release(): Promise<void> {
    const written = new Map(taken.map((entry) => [entry.id, entry]));
    await records.update(OUTBOX_NAME, (outbox = EMPTY_OUTBOX) => ({
      ...outbox,
      entries: outbox.entries.filter((entry) => !isDeepStrictEqual(entry, written.get(entry.id))),
    }));
    taken = [];
  }

  return async () => {
    if (taken.length === 0 && audit.flush()) {
      taken = await take();
      for await (const { line } of inSlices(taken)) audit.write(JSON.parse(line));
    }
    if (taken.length > 0 && audit.flush()) await release();
  };
}

function lossOf(count: number): OutboxEntry[] {
  const id = randomUUID();
  return count === 0 ? [] : [{ id, line: JSON.stringify({ audit: 'dropped', count, eventId: id }) }];
}
