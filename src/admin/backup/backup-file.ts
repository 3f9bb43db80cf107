import { randomBytes, randomUUID } from 'node:crypto';
import { createReadStream, existsSync } from 'node:fs';
import { type FileHandle, open, readdir, rename, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { createInterface } from 'node:readline';
import { UsageError } from '../../runtime/errors.js';
import type { LedgerEntry } from '../../store/ledger.js';
import { type Sealer, sealer } from './sealing.js';
import { type Snapshot, type StoredCa, snapshotSchema, takeSnapshot } from './snapshot.js';

// A backup is lines of text: a header, then one sealed part on each line, in base64. The first part is the snapshot,
// each later one a batch of the ledger, and the last an empty batch, so that a file which was cut short shows it.

/** Raise it with any change that an earlier release would misread. */
const FORMAT = 1;
const HEADER = /^\uFEFF?(castellan-backup (\d+) (\w+) \S+)/;
const MAX_HEADER_BYTES = 200;
const DRAFT_SUFFIX = /^\.[0-9a-f-]{36}\.partial$/;

/** A backup file that has been read to its end and found whole. */
export interface Backup {
  readonly snapshot: Snapshot;
  readonly certificates: number;
  ledger(): AsyncIterable<LedgerEntry[]> | Iterable<LedgerEntry[]>;
}

/**
 * The file appears whole or not at all, and only after it has been read back. Its header goes in last: no part opens
 * without the salt in it, so the draft that a SIGKILL or a power cut leaves does not give the key away.
 */
export async function writeBackup(
  ca: StoredCa,
  file: string,
  passphrase: string | undefined,
  signal?: AbortSignal,
): Promise<Backup> {
  if (existsSync(file)) throw new UsageError(`${file} exists; name a new file`);
  const snapshot = await takeSnapshot(ca);
  const header = `castellan-backup ${FORMAT} ${passphrase ? 'encrypted' : 'unencrypted'} ${randomBytes(16).toString('hex')}`;
  const seals = sealer(header, passphrase ?? '');
  const draft = `${file}.${randomUUID()}.partial`;
  try {
    await removeDrafts(file);
    const { certificates } = await withFile(open(draft, 'wx', 0o600), async (output) => {
      let index = 0;
      function write(part: unknown): Promise<void> {
        signal?.throwIfAborted();
        return output.appendFile(`${seals.seal(index++, part).toString('base64')}\n`);
      }
      await output.appendFile(`${'unfinished'.padEnd(header.length)}\n`);
      await write(snapshot);
      for await (const batch of ca.ledger?.scan() ?? []) await write(batch);
      await write([]);
      await output.sync();
      const backup = await verified(draft, seals, signal);
      await output.write(header, 0);
      await output.sync();
      return backup;
    });
    await rename(draft, file);
    await withFile(open(dirname(file)), (directory) => directory.sync());
    return { snapshot, certificates, ledger: () => batchesOf(file, seals) };
  } catch (cause) {
    await rm(draft, { force: true });
    throw new Error(`cannot write ${file}`, { cause });
  }
}

/** Those of earlier attempts at `file` that were killed. */
async function removeDrafts(file: string): Promise<void> {
  const [directory, name] = [dirname(file), basename(file)];
  const isDraft = (found: string) => found.startsWith(name) && DRAFT_SUFFIX.test(found.slice(name.length));
  await Promise.allSettled((await readdir(directory)).filter(isDraft).map((found) => rm(join(directory, found))));
}

export async function readBackup(file: string, passphrase: string | undefined): Promise<Backup> {
  const start = await withFile(open(file), (input) => input.read({ buffer: Buffer.alloc(MAX_HEADER_BYTES) })).catch(
    (cause: unknown) => {
      throw new UsageError(`cannot read ${file}`, { cause });
    },
  );
  const [, header, format, protection] = HEADER.exec(start.buffer.toString()) ?? [];
  if (header === undefined) throw new UsageError(`${file} was not written by \`castellan backup\``);
  if (Number(format) !== FORMAT) {
    throw new UsageError(`${file} has format ${format}, and this release reads ${FORMAT}; upgrade Castellan`);
  }
  const encrypted = protection === 'encrypted';
  if (encrypted && !passphrase) {
    throw new UsageError(`${file} is encrypted; give --passphrase-file, or set CASTELLAN_BACKUP_PASSPHRASE`);
  }
  // Anyone can write an unencrypted backup, so one must not pass for a file that the passphrase vouches for.
  if (!encrypted && passphrase) {
    throw new UsageError(`${file} is not encrypted, though a passphrase was given; if that is expected, give none`);
  }
  return verified(file, sealer(header, passphrase ?? ''));
}

async function verified(file: string, seals: Sealer, signal?: AbortSignal): Promise<Backup> {
  let snapshot: unknown;
  for await (snapshot of partsOf(file, seals)) break;
  let certificates = 0;
  for await (const batch of batchesOf(file, seals)) {
    signal?.throwIfAborted();
    certificates += batch.length;
  }
  return { snapshot: snapshotSchema.parse(snapshot), certificates, ledger: () => batchesOf(file, seals) };
}

async function* batchesOf(file: string, seals: Sealer): AsyncGenerator<LedgerEntry[]> {
  for await (const part of partsOf(file, seals)) {
    if (!Array.isArray(part)) continue;
    if (part.length === 0) return;
    yield part;
  }
  throw new Error(`${file} is cut short; use another copy`);
}

async function* partsOf(file: string, seals: Sealer): AsyncGenerator<unknown> {
  const input = createReadStream(file);
  let number = 0;
  try {
    for await (const line of createInterface({ input, crlfDelay: Infinity })) {
      if (++number === 1) continue;
      let part: unknown;
      try {
        part = seals.open(number - 2, Buffer.from(line, 'base64'));
      } catch {
        const cause = number === 2 ? 'the passphrase is wrong, or the file is damaged' : 'the file is damaged';
        throw new Error(`cannot read line ${number} of ${file}: ${cause}`);
      }
      yield part;
    }
  } finally {
    input.destroy();
  }
}

async function withFile<T>(opening: Promise<FileHandle>, work: (handle: FileHandle) => Promise<T>): Promise<T> {
  const handle = await opening;
  return work(handle).finally(() => handle.close());
}
