import { hash } from 'node:crypto';
import { applyChanges, compareNames } from '../../store/batches.js';
import type { Change, Store } from '../../store/store.js';
import { jsonOf, type RawRecord, RECORD_BATCH, readRecords } from './snapshot.js';

interface Difference {
  readonly kind: string;
  readonly change: Change;
}

/**
 * Makes `wanted` the store's only records, whatever an earlier attempt has left, and writes none that is there already.
 * It then reads them all back, and says whether they were as written.
 */
export async function mirror(store: Store, wanted: AsyncIterable<RawRecord>): Promise<boolean> {
  // Each record's hash is added in once as it is written and once as it is read back, so that the two cancel out.
  let balance = 0n;
  const add = (record: RawRecord): void => {
    balance ^= BigInt(`0x${hash('sha256', jsonOf(record))}`);
  };
  async function* added(): AsyncGenerator<RawRecord> {
    for await (const record of wanted) {
      add(record);
      yield record;
    }
  }
  for await (const { kind, changes } of inBatches(differences(store, added())))
    await applyChanges(store, kind, changes);
  for await (const record of readRecords(store)) add(record);
  return balance === 0n;
}

const compare = (a: RawRecord, b: RawRecord): number => compareNames(a.kind, b.kind) || compareNames(a.name, b.name);

/** Walks both in order. A wanted record that comes out of order, as it may in an old backup, is deleted and made anew. */
async function* differences(store: Store, wanted: AsyncIterable<RawRecord>): AsyncGenerator<Difference> {
  const stored = readRecords(store);
  let present = await stored.next();
  async function* deletionsBefore(record?: RawRecord): AsyncGenerator<Difference> {
    for (; !present.done && (!record || compare(present.value, record) < 0); present = await stored.next()) {
      const { kind, name, version } = present.value;
      yield { kind, change: { name, version } };
    }
  }

  for await (const record of wanted) {
    const { kind, name, value } = record;
    if (!present.done) yield* deletionsBefore(record);
    const found = !present.done && compare(present.value, record) === 0 ? present.value : undefined;
    if (found) present = await stored.next();
    if (found?.value !== value) yield { kind, change: { name, value, version: found?.version } };
  }
  yield* deletionsBefore();
}

/** A batch is of one kind, and names no record twice. */
async function* inBatches(all: AsyncIterable<Difference>): AsyncGenerator<{ kind: string; changes: Change[] }> {
  const batch = new Map<string, Change>();
  let batchKind = '';
  for await (const { kind, change } of all) {
    if (kind !== batchKind || batch.has(change.name) || batch.size === RECORD_BATCH) {
      yield { kind: batchKind, changes: [...batch.values()] };
      batch.clear();
      batchKind = kind;
    }
    batch.set(change.name, change);
  }
  yield { kind: batchKind, changes: [...batch.values()] };
}
