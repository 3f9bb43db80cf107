import { createHash } from 'node:crypto';
import { OUTBOX_KIND } from '../../audit/outbox.js';
import { type CaContext, openHeldKey, readRecord } from '../../ca/context.js';
import { AUTHORITY_KIND, AUTHORITY_NAME, authorityCodec, generationsOf, type KeyReference } from '../../ca/record.js';
import { type Signer, spkiOf, writePrivateKey } from '../../pki/signer.js';
import { explain } from '../../runtime/errors.js';
import { batchesOf } from '../../store/batches.js';
import { isBookkeeping } from '../../store/bookkeeping.js';
import type { Ledger } from '../../store/ledger.js';
import type { Store } from '../../store/store.js';
import { keysIn } from './key-references.js';

/** Where a CA is kept. */
export interface StoredCa extends CaContext {
  readonly ledger?: Ledger;
}

/** As stored, so that a kind which this code has never heard of is carried too. */
export interface RawRecord {
  readonly kind: string;
  readonly name: string;
  readonly value: string;
}

export interface CarriedKey extends KeyReference {
  /** The SubjectPublicKeyInfo, in hex. */
  readonly publicKey: string;
  /** PEM. Absent if the key cannot leave its store. */
  readonly privateKey?: string;
}

interface Head {
  readonly takenAt: number;
  readonly maxTtl: number;
  /** The authority record, as stored. */
  readonly authority: string;
}

/** One pass over all of a CA but its ledger. The records are too many to hold at once. */
export interface SnapshotStream extends Head {
  readonly records: AsyncIterable<RawRecord>;
  /** Complete once the records have been read, since they name some of the keys. */
  readonly keys: readonly CarriedKey[];
}

/** What one pass has found. */
export interface Summary extends Head {
  readonly keys: readonly CarriedKey[];
  /** How many records there are, with the authority's. */
  readonly count: number;
  /** Transfer marks hold it, so it is the same in every release. */
  readonly digest: string;
}

export interface Snapshot extends Summary {
  /** Makes another pass. */
  records(): AsyncIterable<RawRecord>;
}

export const RECORD_BATCH = 1000;

/** All but the authority record, which is handled apart, and the store's own bookkeeping. */
export const isCarried = (kind: string): boolean => kind !== AUTHORITY_KIND && !isBookkeeping(kind);

/** The records that are carried, by kind and then by name. */
export async function* readRecords(store: Store): AsyncGenerator<RawRecord & { version: string }> {
  for (const kind of (await store.kinds()).filter(isCarried).sort()) {
    for await (const batch of batchesOf(store, kind, RECORD_BATCH)) {
      for (const { name, value, version } of batch) yield { kind, name, value, version };
    }
  }
}

/** Leaves out a record's version, and fixes the order of its fields. */
export const jsonOf = ({ kind, name, value }: RawRecord): string => JSON.stringify({ kind, name, value });

/**
 * Reads a CA that may be running. Each record is at least as new as the start of the call. The records and keys all
 * belong to one epoch, unless `hasRotated` says afterwards that the reader has to start over.
 */
export async function openSnapshot(ca: StoredCa): Promise<SnapshotStream & { hasRotated(): Promise<boolean> }> {
  const { store, clock, maxTtl, log } = ca;
  const takenAt = clock();
  const authority = (await readRecord(ca)) && (await store.get(AUTHORITY_KIND, AUTHORITY_NAME))?.value;
  if (!authority) throw new Error('there is no CA in the store to copy; check --config, dataDir and store');
  const before = authorityCodec.decode(AUTHORITY_NAME, authority);

  const keys: CarriedKey[] = [];
  // The record's unused keys are left behind: nothing will sign with them again, and one may have been stolen.
  const inUse = generationsOf(before).flatMap(({ held }) => held ?? []);
  for (const held of inUse) keys.push(carried(held.key, await openHeldKey(ca, held)));

  async function* records(): AsyncGenerator<RawRecord> {
    for await (const record of readRecords(store)) {
      for (const key of keysOf(record)) {
        try {
          keys.push(carried(key, await ca.keys.open(key)));
        } catch (error) {
          log.warn(`leaving out the key ${key.reference}, which does not sign yet: ${explain(error)}`);
        }
      }
      yield record;
    }
  }

  const hasRotated = async (): Promise<boolean> => (await readRecord(ca))?.epoch !== before.epoch;
  return { takenAt, maxTtl, authority, records: records(), keys, hasRotated };
}

/** Reads the stream to its end. */
export async function summarise(stream: SnapshotStream): Promise<Summary> {
  const { takenAt, maxTtl, authority, records, keys } = stream;
  const hash = createHash('sha256').update(`{"authority":${JSON.stringify(authority)},"records":[`);
  let [count, separator] = [1, ''];
  for await (const record of records) {
    count++;
    // Audit lines that wait are carried, but are no part of the CA: one more does not make it another.
    if (record.kind === OUTBOX_KIND) continue;
    hash.update(separator + jsonOf(record));
    separator = ',';
  }
  return { takenAt, maxTtl, authority, keys, count, digest: hash.update(']}').digest('hex') };
}

/** Of a CA that has been stopped: `records` reads the store as it is then. */
export async function takeSnapshot(ca: StoredCa): Promise<Snapshot> {
  const stream = await openSnapshot(ca);
  const summary = await summarise(stream);
  return (await stream.hasRotated()) ? takeSnapshot(ca) : { ...summary, records: () => readRecords(ca.store) };
}

function keysOf({ kind, name, value }: RawRecord): KeyReference[] {
  try {
    return keysIn(value);
  } catch (cause) {
    throw new Error(`cannot read the stored record ${kind}/${name}`, { cause });
  }
}

function carried(key: KeyReference, { publicKey, privateKey }: Signer): CarriedKey {
  return {
    ...key,
    publicKey: spkiOf(publicKey).toString('hex'),
    ...(privateKey && { privateKey: writePrivateKey(privateKey) }),
  };
}
