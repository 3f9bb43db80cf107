import { createHash } from 'node:crypto';
import { isDeepStrictEqual } from 'node:util';
import { OUTBOX_KIND } from '../../audit/outbox.js';
import { readRecord } from '../../ca/context.js';
import { KEY_NAMES_KIND } from '../../ca/keys/key-names.js';
import { AUTHORITY_KIND, AUTHORITY_NAME, authorityCodec, generationsOf, rootsOf } from '../../ca/record.js';
import { readCertificates } from '../../pki/certificate.js';
import { keyIdOf } from '../../pki/leaf.js';
import { NeedsOperator, UsageError } from '../../runtime/errors.js';
import { isBookkeeping } from '../../store/bookkeeping.js';
import type { Ledger, LedgerEntry } from '../../store/ledger.js';
import type { Store } from '../../store/store.js';
import { TRANSFER_NAME, transferMarks } from '../../store/transfer-mark.js';
import { withKeys } from './key-references.js';
import { planKeys } from './place-keys.js';
import { type RawRecord, readRecords, type Snapshot, type StoredCa, unversioned } from './snapshot.js';

/** A CA on its way into a store. */
export interface TransferSource {
  /** The same for every attempt at one transfer, and for no other. */
  readonly origin: string;
  readonly snapshot: Snapshot;
  /** Reads the ledger from its start. */
  ledger(): AsyncIterable<readonly LedgerEntry[]> | Iterable<readonly LedgerEntry[]>;
  /** The last chance to call it off, by throwing. */
  confirm?(): Promise<void>;
}

export interface Counts {
  readonly records: number;
  readonly keys: number;
  readonly certificates: number;
}

/** Audit lines that wait are carried, but are no part of the CA: one more does not make it another. */
export function digestOf({ authority, records: all }: Snapshot): string {
  const records = all.filter(({ kind }) => kind !== OUTBOX_KIND);
  return createHash('sha256').update(JSON.stringify({ authority, records })).digest('hex');
}

/**
 * Marks a store with no CA as the target of a transfer. A command does this before it reads its source, so that a
 * server which starts after it has failed or been killed does not take the store for a new one.
 */
export async function announceTransfer({ store }: Pick<StoredCa, 'store'>): Promise<void> {
  if (await store.get(AUTHORITY_KIND, AUTHORITY_NAME)) return;
  await transferMarks(store).put(TRANSFER_NAME, { origin: '', digest: '' });
}

/**
 * Fills an empty store, and reads everything back. The authority record goes in last, so nothing can serve from a
 * half-filled store, and every step before it can be taken again. Gives undefined if an earlier attempt had finished.
 */
export async function transfer(target: StoredCa, source: TransferSource): Promise<Counts | undefined> {
  const { store, ledger, trustDomain } = target;
  const { origin, snapshot } = source;
  const { trustDomain: theirs } = authorityCodec.decode(AUTHORITY_NAME, snapshot.authority);
  if (theirs !== trustDomain) {
    throw new UsageError(`that is the CA of trust domain ${theirs}, not ${trustDomain}; correct trustDomain`);
  }

  const marks = transferMarks(store);
  const mark = await marks.get(TRANSFER_NAME);
  if (mark?.value.origin !== origin) await requireEmpty(target, source);
  else if (await readRecord(target)) return undefined;
  if (!ledger) await requireNoEntries(source);
  const placeKeys = await planKeys(target.keys, snapshot.keys);

  if (!(await marks.put(TRANSFER_NAME, { origin, digest: digestOf(snapshot) }, mark?.version))) throw contested();
  const moved = await placeKeys();
  // An earlier release's backup has its replicas' notes in it.
  const records = snapshot.records
    .filter(({ kind }) => !isBookkeeping(kind))
    .map((record) => ({ ...record, value: withKeys(record.value, moved) }));
  await mirror(store, records);
  const certificates = ledger ? await copyLedger(source, ledger) : 0;
  await source.confirm?.();
  if (!(await store.put(AUTHORITY_KIND, AUTHORITY_NAME, withKeys(snapshot.authority, moved)))) throw contested();
  return { records: records.length + 1, keys: snapshot.keys.length, certificates };
}

const contested = (): Error =>
  new NeedsOperator('something else is writing to the target store; stop it, and start again with an empty store');

/** A ledger that outlived its store may stay, if it is this CA's. */
async function requireEmpty(target: StoredCa, source: TransferSource): Promise<void> {
  const record = await readRecord(target);
  if (record) {
    const roots = rootsOf(record.current).map(({ name }) => `"${name}"`);
    throw new NeedsOperator(`the target store already holds a CA, under root ${roots}; use an empty store`);
  }
  // A first start that failed leaves key names and nothing else.
  const held = (await target.store.kinds()).filter((kind) => kind !== KEY_NAMES_KIND && !isBookkeeping(kind));
  if ((await transferMarks(target.store).get(TRANSFER_NAME))?.value.origin) held.push('another transfer');
  const [entry] = (await target.ledger?.find({ limit: 1 })) ?? [];
  if (entry && !(await isFrom(source, entry))) held.push('certificates');
  if (held.length > 0) {
    throw new NeedsOperator(`the target store holds part of another CA (${held.join(', ')}); use an empty store`);
  }
}

async function isFrom({ snapshot, ledger }: TransferSource, { issuerKeyId }: LedgerEntry): Promise<boolean> {
  const generations = generationsOf(authorityCodec.decode(AUTHORITY_NAME, snapshot.authority));
  const signers = generations.flatMap(({ held }) => (held ? readCertificates(held.chain) : []));
  if (signers.some((ca) => keyIdOf(ca).toString('hex') === issuerKeyId)) return true;
  for await (const batch of ledger()) if (batch.some((entry) => entry.issuerKeyId === issuerKeyId)) return true;
  return false;
}

async function requireNoEntries(source: TransferSource): Promise<void> {
  for await (const _ of source.ledger()) {
    throw new UsageError('the target store keeps no ledger; to leave the ledger behind, add --no-ledger');
  }
}

/** Makes `wanted` the store's only records, whatever an earlier attempt has left. */
async function mirror(store: Store, wanted: readonly RawRecord[]): Promise<void> {
  const pathOf = ({ kind, name }: RawRecord): string => `${kind}/${name}`;
  const left = new Map((await readRecords(store)).map((record) => [pathOf(record), record]));
  for (const record of wanted) {
    const present = left.get(pathOf(record));
    left.delete(pathOf(record));
    if (present?.value !== record.value) await store.put(record.kind, record.name, record.value, present?.version);
  }
  for (const { kind, name, version } of left.values()) await store.delete(kind, name, version);
  if (!isDeepStrictEqual((await readRecords(store)).map(unversioned), wanted)) throw contested();
}

async function copyLedger(source: TransferSource, ledger: Ledger): Promise<number> {
  let count = 0;
  for await (const batch of source.ledger()) {
    await ledger.append(await missingFrom(ledger, batch));
    const [lost] = await missingFrom(ledger, batch);
    if (lost) throw new Error(`certificate ${lost.serial} did not read back from the target's ledger as written`);
    count += batch.length;
  }
  return count;
}

/** Whole entries are compared, since two upstreams may have chosen one serial. */
export async function missingFrom(ledger: Ledger, batch: readonly LedgerEntry[]): Promise<LedgerEntry[]> {
  const textOf = (entry: LedgerEntry): string => JSON.stringify(entry, Object.keys(entry).sort());
  const found = await ledger.find({ serials: batch.map(({ serial }) => serial), limit: Number.MAX_SAFE_INTEGER });
  const present = new Set(found.map(textOf));
  return batch.filter((entry) => !present.has(textOf(entry)));
}
