import { createReadStream } from 'node:fs';
import type { Command } from 'commander';
import { type PeerReport, readReports } from '../ca/rotation/peer-reports.js';
import { explain, UsageError } from '../runtime/errors.js';
import { withAdmin } from './admin.js';

const MAX_BYTES = 1024 * 1024;

export function addReport(rotate: Command): void {
  rotate
    .command('report')
    .description('print one line for the CAs that share the root, to give them with --peers')
    .action((_own, command: Command) =>
      withAdmin(command, async (admin) => console.log(JSON.stringify(await admin('rotate report', {})))),
    );
}

/** From a file or, with `-`, from standard input. */
export async function readPeers(file: string): Promise<PeerReport[]> {
  const chunks: Buffer[] = [];
  let size = 0;
  try {
    for await (const chunk of file === '-' ? process.stdin : createReadStream(file)) {
      size += chunk.length;
      if (size > MAX_BYTES) throw new Error('it is larger than 1 MiB');
      chunks.push(chunk);
    }
  } catch (error) {
    throw new UsageError(`--peers ${file} cannot be used: ${explain(error)}`);
  }
  return readReports(Buffer.concat(chunks).toString());
}
