import { readRecord } from '../../ca/context.js';
import { KEY_NAMES_KIND } from '../../ca/keys/key-names.js';
import { AUTHORITY_KIND, AUTHORITY_NAME, authorityCodec, generationsOf, rootsOf } from '../../ca/record.js';
import { readCertificates } from '../../pki/certificate.js';
import { keyIdOf } from '../../pki/leaf.js';
import { NeedsOperator, UsageError } from '../../runtime/errors.js';
import { isBookkeeping } from '../../store/bookkeeping.js';
import type { Ledger, LedgerEntry } from '../../store/ledger.js';
import { TRANSFER_NAME, transferMarks } from '../../store/transfer-mark.js';
import { withKeys } from './key-references.js';
import { mirror } from './mirror.js';
import { planKeys } from './place-keys.js';
import { isCarried, type RawRecord, type Snapshot, type StoredCa } from './snapshot.js';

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

  if (!(await marks.put(TRANSFER_NAME, { origin, digest: snapshot.digest }, mark?.version))) throw contested();
  const moved = await placeKeys();
  let records = 1;
  async function* carried(): AsyncGenerator<RawRecord> {
    for await (const { kind, name, value } of snapshot.records()) {
      // An earlier release's backup has its replicas' notes in it.
      if (!isCarried(kind)) continue;
      records++;
      yield { kind, name, value: withKeys(value, moved) };
    }
  }
  if (!(await mirror(store, carried()))) throw contested();
  const certificates = ledger ? await copyLedger(source, ledger) : 0;
  await source.confirm?.();
  if (!(await store.put(AUTHORITY_KIND, AUTHORITY_NAME, withKeys(snapshot.authority, moved)))) throw contested();
  return { records, keys: snapshot.keys.length, certificates };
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

/** While one batch is appended, the one before it is read back and the next is fetched. */
async function copyLedger(source: TransferSource, ledger: Ledger): Promise<number> {
  const wasEmpty = (await ledger.find({ limit: 1 })).length === 0;
  const append = async (batch: readonly LedgerEntry[]): Promise<void> =>
    ledger.append(wasEmpty ? batch : await missingFrom(ledger, batch));
  async function readBack(batch: readonly LedgerEntry[]): Promise<void> {
    const [lost] = await missingFrom(ledger, batch);
    if (lost) throw new Error(`certificate ${lost.serial} did not read back from the target's ledger as written`);
  }

  let count = 0;
  let previous: readonly LedgerEntry[] = [];
  let underWay: Promise<void>[] = [];
  let settled: Promise<unknown> | undefined;
  try {
    for await (const batch of source.ledger()) {
      await Promise.all(underWay);
      underWay = [append(batch), readBack(previous)];
      settled = Promise.allSettled(underWay);
      previous = batch;
      count += batch.length;
    }
    await Promise.all(underWay);
  } finally {
    await settled;
  }
  await readBack(previous);
  return count;
}

/** Whole entries are compared, since two upstreams may have chosen one serial. */
export async function missingFrom(ledger: Ledger, batch: readonly LedgerEntry[]): Promise<LedgerEntry[]> {
  const found = await ledger.find({ serials: batch.map(({ serial }) => serial), limit: Number.MAX_SAFE_INTEGER });
  const bySerial = new Map<string, LedgerEntry[]>();
  for (const entry of found) bySerial.set(entry.serial, [...(bySerial.get(entry.serial) ?? []), entry]);
  return batch.filter((entry) => !bySerial.get(entry.serial)?.some((present) => isSame(present, entry)));
}

/** Many times as fast as `isDeepStrictEqual`, which would be most of the cost of a large ledger. */
function isSame(a: LedgerEntry, b: LedgerEntry): boolean {
  const fields = Object.keys(b) as (keyof LedgerEntry)[];
  return fields.every((field) => (field === 'hosts' ? a.hosts.join(' ') === b.hosts.join(' ') : a[field] === b[field]));
}
