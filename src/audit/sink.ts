import type { AuditEvent } from './log.js';

/** Replaces an announced event with what came of it or, given nothing, withdraws it. */
export type Conclude = (outcome?: AuditEvent) => Promise<void>;

/**
 * Where anything but a request's decision is audited: in a server its log, and in a command the outbox. It adds the
 * time and who acted. It never throws, since a CA must be able to replace a stolen root even with a full disk.
 */
export interface AuditSink {
  record(event: AuditEvent): Promise<void>;
  /** For what is about to be done. `event` has a line only if the process dies, or takes long, before it concludes. */
  announce(event: AuditEvent): Promise<Conclude>;
}

/** A sink that writes at once, in the name of `by`. */
export function directSink(write: (event: AuditEvent) => void, by: object): AuditSink {
  const record: Conclude = async (event) => event && write({ ...event, by });
  return { record, announce: async () => record };
}
