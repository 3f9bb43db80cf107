import type { Audit, AuditEvent } from '../../audit/log.js';
import { type AuditSink, directSink } from '../../audit/sink.js';
import { explain, type Refusal } from '../../runtime/errors.js';
import { unverifiedClaims } from '../../verifiers/unverified-claims.js';
import { MAX_ERROR } from '../audited.js';
import { isOperation } from '../operations.js';
import type { AdminCall } from './call.js';
import type { Role } from './roles.js';

/** Gathers what is known of one call. Whichever of the last three methods ends it writes its one line. */
export interface CallAudit {
  readonly by: { readonly address: string; caller?: string; principal?: string; role?: Role };
  /** For the operation. What it says of itself becomes part of the call's line. */
  readonly sink: AuditSink;
  describe(subject: object): void;
  done(): void;
  failed(error: unknown): void;
  refused(refusal: Refusal): void;
}

const MAX_ARGUMENT = 300;

/** A caller with no role for the call could be any machine, and must not choose how long its line is. */
function shortened(subject: object): object {
  return Object.fromEntries(
    Object.entries(subject).map(([name, value]: [string, unknown]) => {
      const text = typeof value === 'string' ? value : JSON.stringify(value);
      return [name, text.length > MAX_ARGUMENT ? `${text.slice(0, MAX_ARGUMENT)}…` : value];
    }),
  );
}

export function callAudit(log: Audit, { requestId, credentials, operation }: AdminCall): CallAudit {
  const by: CallAudit['by'] = { address: credentials.address };
  const command = isOperation(operation) ? operation : 'unknown';
  const subject = {};
  const describe = (fields: object): void => void Object.assign(subject, fields);
  const line = (ending: object): AuditEvent => ({
    audit: 'admin',
    command,
    ...(by.role ? subject : shortened(subject)),
    ...ending,
    by,
    requestId,
  });
  const brief = (error: unknown): string => explain(error).slice(0, MAX_ERROR);

  return {
    by,
    describe,
    sink: directSink((event) => (event.audit === 'admin' ? describe(event) : log.write({ ...event, requestId })), by),
    done: () => log.write(line({ outcome: 'done' })),
    failed(error) {
      const failure = () => line({ outcome: 'failed', error: brief(error) });
      // Until it has been given a role, a caller could be any workload, and must not be able to fill the disk.
      if (by.role) log.write(failure());
      else log.refuse(by.caller ?? by.address, 'admin_input_invalid', failure);
    },
    refused(refusal) {
      const { reason } = refusal;
      const unverified = () => (by.caller ? undefined : unverifiedClaims(credentials));
      log.refuse(by.caller ?? by.address, reason, () =>
        line({ outcome: 'refused', refusal: reason, error: brief(refusal), unverified: unverified() }),
      );
    },
  };
}
