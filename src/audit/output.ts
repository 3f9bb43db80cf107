import { closeSync, mkdirSync, openSync } from 'node:fs';
import { dirname } from 'node:path';
import { type LineOutput, lineOutput } from '../runtime/line-output.js';
import type { Problems } from '../runtime/problems.js';

export interface AuditOutput extends LineOutput {
  /** Whether some lines are still only in memory. */
  isBehind(): boolean;
}

const reopeners = new Set<() => void>();

/** Opens each audit file of this process anew, for one that has been renamed. If that fails, the old one stays in use. */
export function reopenAuditFiles(): void {
  for (const reopen of reopeners) reopen();
}

/**
 * `file`, or else standard output. A log that cannot be written is reported as a problem and does not stop the mesh:
 * the ledger is the record that issuance waits for.
 */
export function openAuditOutput(file: string | undefined, problems: Problems): AuditOutput {
  // Asking for process.stdout puts a pipe in non-blocking mode, so a reader that stalls cannot stall us.
  let output = file === undefined ? (process.stdout.fd ?? 1) : openFile(file);
  let behind = false;
  const lines = lineOutput(
    () => output,
    (cause) => {
      behind = cause !== undefined;
      if (behind) problems.report('audit', new Error('cannot write the audit log', { cause }));
      else problems.clear('audit');
    },
  );
  let open = true;
  function reopen(): void {
    if (file === undefined) return;
    const previous = output;
    output = openFile(file);
    closeSync(previous);
  }
  reopeners.add(reopen);
  return {
    write(text) {
      behind = true;
      // A descriptor that has been closed may come to stand for another file.
      if (open) lines.write(text);
    },
    isBehind: () => behind,
    async finish() {
      open = false;
      reopeners.delete(reopen);
      await lines.finish();
      if (file !== undefined) closeSync(output);
    },
  };
}

function openFile(file: string): number {
  try {
    mkdirSync(dirname(file), { recursive: true });
    return openSync(file, 'a', 0o600);
  } catch (cause) {
    throw new Error(`cannot open the audit log ${file}; correct audit.file`, { cause });
  }
}
