import { randomBytes, randomUUID } from 'node:crypto';
import { existsSync } from 'node:fs';
import { type FileHandle, open, readdir, rename, rm } from 'node:fs/promises';
import { basename, dirname, join } from 'node:path';
import { UsageError } from '../../runtime/errors.js';
import type { LedgerEntry } from '../../store/ledger.js';
import { decodeLine, decodeLinesFrom, encodeLine, hasLine } from './base64-lines.js';
import { type Sealer, sealer } from './sealing.js';
import {
  openSnapshot,
  type RawRecord,
  type Snapshot,
  type SnapshotStream,
  type StoredCa,
  type Summary,
  summarise,
} from './snapshot.js';
import { parseSnapshot, stringifySnapshot } from './snapshot-json.js';

// A backup is lines of text: a header, then one sealed part on each line, in base64. The first part is the snapshot,
// each later one a batch of the ledger, and the last an empty batch, so that a file which was cut short shows it.

/** Raise it with any change that an earlier release would misread. */
const FORMAT = 1;
const HEADER = /^\uFEFF?(castellan-backup (\d+) (\w+) \S+)/;
const MAX_HEADER_BYTES = 200;
const SNAPSHOT_LINE = 2;
const DRAFT_SUFFIX = /^\.[0-9a-f-]{36}\.partial$/;

/** A backup file that has been read to its end and found whole. */
export interface Backup {
  readonly snapshot: Snapshot;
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
): Promise<Backup & { readonly certificates: number }> {
  if (existsSync(file)) throw new UsageError(`${file} exists; name a new file`);
  const snapshot = await openSnapshot(ca);
  const header = `castellan-backup ${FORMAT} ${passphrase ? 'encrypted' : 'unencrypted'} ${randomBytes(16).toString('hex')}`;
  const seals = sealer(header, passphrase ?? '');
  const draft = `${file}.${randomUUID()}.partial`;
  try {
    await removeDrafts(file);
    const written = await withFile(open(draft, 'wx', 0o600), async (output) => {
      async function write(part: AsyncIterable<Buffer> | Buffer[]): Promise<void> {
        for await (const text of encodeLine(part)) {
          signal?.throwIfAborted();
          await output.appendFile(text);
        }
      }
      let index = 0;
      await output.appendFile(`${'unfinished'.padEnd(header.length)}\n`);
      await write(seals.sealStream(index++, stringifySnapshot(snapshot)));
      if (await snapshot.hasRotated()) return undefined;
      for await (const batch of ca.ledger?.scan() ?? []) await write([seals.seal(index++, batch)]);
      await write([seals.seal(index++, [])]);
      await output.sync();
      const summary = await verifySnapshot(draft, seals, signal);
      let certificates = 0;
      for await (const batch of ledgerIn(draft, seals, signal)) certificates += batch.length;
      await output.write(header, 0);
      await output.sync();
      return { summary, certificates };
    });
    if (written) {
      await rename(draft, file);
      await withFile(open(dirname(file)), (directory) => directory.sync());
      return { ...backupAt(file, seals, written.summary), certificates: written.certificates };
    }
  } catch (cause) {
    throw new Error(`cannot write ${file}`, { cause });
  } finally {
    await rm(draft, { force: true });
  }
  // With a new salt, since a key must not seal two parts under one index.
  return writeBackup(ca, file, passphrase, signal);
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
  const seals = sealer(header, passphrase ?? '');
  const summary = await verifySnapshot(file, seals);
  await authenticateLedger(file, seals);
  return backupAt(file, seals, summary);
}

async function verifySnapshot(file: string, seals: Sealer, signal?: AbortSignal): Promise<Summary> {
  if (!(await hasLine(file, SNAPSHOT_LINE))) throw cutShort(file);
  if (!(await seals.isAuthentic(0, decodeLine(file, SNAPSHOT_LINE, signal)))) {
    throw new Error(`cannot read line ${SNAPSHOT_LINE} of ${file}: the passphrase is wrong, or the file is damaged`);
  }
  return summarise(await snapshotIn(file, seals, signal));
}

/** Unpacks only the last batch, to see that it is the empty one. The others were unpacked when they were written. */
async function authenticateLedger(file: string, seals: Sealer): Promise<void> {
  let [index, failure] = [0, cutShort(file)];
  let last: Buffer | undefined;
  for await (const sealed of decodeLinesFrom(file, SNAPSHOT_LINE + 1)) {
    if (!(await seals.isAuthentic(index + 1, [sealed]))) {
      failure = damaged(file, index + 1);
      break;
    }
    [index, last] = [index + 1, sealed];
  }
  if (!last || (seals.open(index, last) as LedgerEntry[]).length > 0) throw failure;
}

/** Each pass reads the file anew, and authenticates it anew. */
function backupAt(file: string, seals: Sealer, summary: Summary): Backup {
  async function* records(): AsyncGenerator<RawRecord> {
    yield* (await snapshotIn(file, seals)).records;
  }
  return { snapshot: { ...summary, records }, ledger: () => ledgerIn(file, seals) };
}

const snapshotIn = (file: string, seals: Sealer, signal?: AbortSignal): Promise<SnapshotStream> =>
  parseSnapshot(seals.openStream(0, decodeLine(file, SNAPSHOT_LINE, signal)));

async function* ledgerIn(file: string, seals: Sealer, signal?: AbortSignal): AsyncGenerator<LedgerEntry[]> {
  let index = 0;
  for await (const sealed of decodeLinesFrom(file, SNAPSHOT_LINE + 1, signal)) {
    let batch: LedgerEntry[];
    try {
      batch = seals.open(++index, sealed) as LedgerEntry[];
    } catch {
      throw damaged(file, index);
    }
    if (batch.length === 0) return;
    yield batch;
  }
  throw cutShort(file);
}

const damaged = (file: string, index: number): Error =>
  new Error(`cannot read line ${SNAPSHOT_LINE + index} of ${file}: the file is damaged`);
const cutShort = (file: string): Error => new Error(`${file} is cut short; use another copy`);

async function withFile<T>(opening: Promise<FileHandle>, work: (handle: FileHandle) => Promise<T>): Promise<T> {
  const handle = await opening;
  return work(handle).finally(() => handle.close());
}
