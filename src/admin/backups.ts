import { resolve } from 'node:path';
import { readRecord } from '../ca/context.js';
import { oldRecordWarnings, refuseOldRecord, requireRecord } from '../ca/continuity/creation.js';
import { AUTHORITY_NAME, authorityCodec, generationsOf, rootsOf } from '../ca/record.js';
import { proveSigns } from '../ca/rotation/successor.js';
import { explain } from '../runtime/errors.js';
import { formatTime } from '../runtime/time.js';
import { audited } from './audited.js';
import { type Backup, writeBackup } from './backup/backup-file.js';
import { migrate } from './backup/migrate.js';
import { restore } from './backup/restore.js';
import type { StoredCa } from './backup/snapshot.js';
import type { Counts } from './backup/transfer.js';
import { summarise } from './certificate-summary.js';

export interface BackupRequest {
  readonly file: string;
  readonly passphrase?: string;
  /** Calls it off, leaving no file. */
  readonly signal?: AbortSignal;
}

interface LedgerChoice {
  /** False leaves the ledger behind. */
  readonly ledger: boolean;
}

const countsOf = (counts: Counts | undefined) => counts !== undefined && { ...counts };

export async function backUp(ca: StoredCa, { file, passphrase, signal }: BackupRequest) {
  const encrypted = passphrase !== undefined;
  const { snapshot, certificates } = await audited(
    ca,
    { command: 'backup', file: resolve(file), encrypted },
    () => writeBackup(ca, file, passphrase, signal),
    (made) => ({ keys: made.snapshot.keys.filter(({ privateKey }) => privateKey).length }),
  );
  const staying = snapshot.keys.filter(({ privateKey }) => !privateKey);
  const supplied = generationsOf(authorityCodec.decode(AUTHORITY_NAME, snapshot.authority)).some(({ held }) => !held);
  const keys = snapshot.keys.length - staying.length;
  const leftOut = [
    ...staying.map(({ reference, store }) => `key ${reference}, which cannot leave its ${store} key store`),
    ...(supplied ? ['the CA files or the upstream that the configuration names'] : []),
  ];
  const warnings = await oldRecordWarnings(ca);
  if (!encrypted && keys > 0)
    warnings.push('whoever reads this file has the CA key. To encrypt it, give --passphrase-file');
  return { file, encrypted, records: snapshot.count, keys, certificates, leftOut, warnings };
}

/** If the backup has been restored here already, `changed` is false and there are no counts. */
export async function restoreBackup(target: StoredCa, backup: Backup, { ledger }: LedgerChoice) {
  const takenAt = formatTime(backup.snapshot.takenAt);
  const restored = await audited(
    target,
    { command: 'restore', takenAt, ledger },
    () => restore(target, ledger ? backup : { ...backup, ledger: () => [] }),
    countsOf,
  );
  const record = await requireRecord(target);
  const listed = rootsOf(...generationsOf(record));
  // Not a refusal: a CA that has expired must be restored before it can be renewed.
  const warnings = await proveSigns(target, record.current, listed).catch((error: unknown) => [
    `the server will not start with this CA as it is: ${explain(error)}`,
  ]);
  const roots = listed.map(summarise);
  return { changed: restored !== undefined, takenAt, ...restored, phase: record.phase, roots, warnings };
}

/** `from` names the source in the audit log. If the CA has been migrated here already, `changed` is false and there are no counts. */
export async function migrateCa(
  source: StoredCa,
  target: StoredCa,
  { from, ledger }: LedgerChoice & { readonly from: string },
) {
  // What shows a record to be old may stay behind. Once the copy has been made, the source is expected to grow old.
  if (!(await readRecord(target))) await refuseOldRecord(source);
  const counts = await audited(
    target,
    { command: 'migrate', from, ledger },
    () => migrate(ledger ? source : { ...source, ledger: undefined }, target),
    countsOf,
  );
  return { changed: counts !== undefined, ...counts };
}
