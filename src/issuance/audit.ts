import { destination } from 'pino';
import type { Context } from '../common/context.js';
import { explain } from '../common/errors.js';
import type { Decision } from './decision.js';

export interface Audit {
  write(decision: Decision): void;
  close(): Promise<void>;
}

const MAX_BACKLOG = 16 * 1024 * 1024;
const MAX_CAUSE = 1000;

/**
 * One JSON line for each decision, to `file` or else to standard output. A log that cannot be written is reported as
 * a problem and does not stop the mesh: the ledger is the record that issuance waits for.
 */
export function openAudit(file: string | undefined, { clock, problems }: Context): Audit {
  // A file is written before the replies leave. A pipe is not waited for, since its reader may stall.
  const output = destination({
    dest: file ?? 1,
    sync: file !== undefined,
    mkdir: true,
    mode: 0o600,
    maxLength: MAX_BACKLOG,
  });
  output.on('error', (cause) => problems.report('audit', new Error('cannot write the audit log', { cause })));
  output.on('drop', () => problems.report('audit', 'the audit log is too far behind, and lines are being dropped'));
  output.on('write', () => problems.clear('audit'));
  let batch = '';

  function flush(): void {
    if (batch !== '') output.write(batch);
    batch = '';
  }

  return {
    write({ facts, grant, refusal }) {
      const time = new Date(clock()).toISOString();
      const line = grant
        ? { time, audit: 'issued', ...facts, serial: grant.serial, notAfter: new Date(grant.notAfter).toISOString() }
        : {
            time,
            audit: 'refused',
            ...facts,
            reason: refusal.reason,
            message: refusal.message,
            cause: refusal.cause === undefined ? undefined : explain(refusal.cause).slice(0, MAX_CAUSE),
          };
      if (batch === '') process.nextTick(flush);
      batch += `${JSON.stringify(line)}\n`;
    },
    async close() {
      flush();
      if (file !== undefined) output.end();
    },
  };
}
