import { hostname } from 'node:os';
import { type Audit, openAudit } from '../audit/log.js';
import { currentOperator } from '../audit/operator.js';
import { outboxDrain } from '../audit/outbox-drain.js';
import { outboxSink } from '../audit/outbox-sink.js';
import { type AuditSink, directSink } from '../audit/sink.js';
import { readMarker } from '../ca/continuity/marker.js';
import { PENDING_KEYS_KIND } from '../ca/keys/pending-keys.js';
import { AUTHORITY_KIND, AUTHORITY_NAME } from '../ca/record.js';
import type { Cleanup } from '../runtime/cleanup.js';
import type { Context } from '../runtime/context.js';
import { SECOND } from '../runtime/time.js';
import type { Store } from '../store/store.js';
import { TRANSFER_KIND } from '../store/transfer-mark.js';

export interface AuditTrail {
  /** Writes to the outbox or, once that is open, to the audit log. */
  readonly audit: AuditSink;
  /** Only for a server. The first call opens the audit log, and starts to move the outbox's lines to it. */
  auditLog(): Audit;
}

export function auditTrail(file: string | undefined, store: Store, context: Context, cleanup: Cleanup): AuditTrail {
  let sink = outboxSink({ ...context, store, isReady: () => takesOutbox(store) }, currentOperator());
  let log: Audit | undefined;

  function open(): Audit {
    const opened = openAudit(file, context);
    cleanup.add(opened.close);
    sink = directSink(opened.write, { server: hostname() });
    const drain = outboxDrain(store, opened, context.clock);
    const watched = () => context.problems.watch('audit-outbox', drain);
    // Once more on the way out, for a server that stops within a second of a command.
    cleanup.add(() => context.problems.current().has('audit-outbox') || watched());
    cleanup.add(context.repeat(SECOND, watched));
    return opened;
  }

  return {
    audit: { record: (event) => sink.record(event), announce: (event) => sink.announce(event) },
    auditLog: () => (log ??= open()),
  };
}

/**
 * Every release takes a record in a store with no CA for a sign of damage, and a transfer wants its target to itself.
 * So an outbox goes only beside a CA, a key that waits for its certificate, or a decision to start over.
 */
async function takesOutbox(store: Store): Promise<boolean> {
  if (await store.get(AUTHORITY_KIND, AUTHORITY_NAME)) return true;
  if ((await readMarker(store)) === 'start-over') return true;
  const kinds = await store.kinds();
  return kinds.includes(PENDING_KEYS_KIND) && !kinds.includes(TRANSFER_KIND);
}
