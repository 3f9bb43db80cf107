import { randomUUID } from 'node:crypto';
import type { Context } from '../runtime/context.js';
import { explain } from '../runtime/errors.js';
import type { Store } from '../store/store.js';
import type { AuditEvent } from './log.js';
import { EMPTY_OUTBOX, MAX_OUTBOX_BYTES, OUTBOX_NAME, type Outbox, type OutboxEntry, outboxIn } from './outbox.js';
import type { AuditSink } from './sink.js';

export interface OutboxContext extends Pick<Context, 'clock' | 'log'> {
  readonly store: Store;
  /** Whether the store may be given an outbox. Until it may, lines wait in memory. */
  isReady(): Promise<boolean>;
}

/** The sink of a command that `by` runs. */
export function outboxSink({ store, clock, log, isReady }: OutboxContext, by: object): AuditSink {
  const unsaved = new Map<string, OutboxEntry>();

  function entryOf(id: string, event: AuditEvent): OutboxEntry {
    return { id, line: JSON.stringify({ time: new Date(clock()).toISOString(), ...event, by, eventId: id }) };
  }

  /** Puts `entry` in the place of whatever has this `id`. */
  async function save(id: string, entry: OutboxEntry | undefined): Promise<void> {
    unsaved.delete(id);
    if (entry) unsaved.set(id, entry);
    const adding = [...unsaved.values()];
    try {
      if (!(await isReady())) return;
      for (const saving of adding) unsaved.delete(saving.id);
      const { value } = await outboxIn(store).update(OUTBOX_NAME, (outbox = EMPTY_OUTBOX) =>
        adding.reduce(withEntry, { ...outbox, entries: outbox.entries.filter((listed) => listed.id !== id) }),
      );
      const leftOut = adding.filter((added) => !value.entries.some((listed) => listed.id === added.id));
      giveUp(leftOut, 'too many lines are waiting for a server; start `castellan serve`');
    } catch (error) {
      giveUp(adding, explain(error));
    }
  }

  function giveUp(entries: readonly OutboxEntry[], cause: string): void {
    for (const { id, line, heldAt } of entries) {
      unsaved.delete(id);
      if (heldAt === undefined) log.error({ event: JSON.parse(line), cause }, 'this will not be in the audit log');
    }
  }

  return {
    record(event) {
      const id = randomUUID();
      return save(id, entryOf(id, event));
    },
    async announce(event) {
      const id = randomUUID();
      await save(id, { ...entryOf(id, event), heldAt: clock() });
      return (outcome) => save(id, outcome && entryOf(id, outcome));
    },
  };
}

/** A full outbox keeps its oldest lines, so that nobody can push one out by running more commands. */
function withEntry(outbox: Outbox, entry: OutboxEntry): Outbox {
  const entries = [...outbox.entries, entry];
  if (Buffer.byteLength(JSON.stringify(entries)) <= MAX_OUTBOX_BYTES) return { ...outbox, entries };
  return { ...outbox, dropped: outbox.dropped + Number(entry.heldAt === undefined) };
}
