import { z } from 'zod';
import { type CaContext, openHeldKey, readRecord } from '../../ca/context.js';
import { AUTHORITY_KIND, generationsOf, type KeyReference } from '../../ca/record.js';
import { type Signer, spkiOf, writePrivateKey } from '../../pki/signer.js';
import { explain } from '../../runtime/errors.js';
import { isBookkeeping } from '../../store/bookkeeping.js';
import type { Ledger } from '../../store/ledger.js';
import type { Store } from '../../store/store.js';
import { keysIn } from './key-references.js';

/** Where a CA is kept. */
export interface StoredCa extends CaContext {
  readonly ledger?: Ledger;
}

/** As stored, so that a kind which this code has never heard of is carried too. */
const rawRecord = z.strictObject({ kind: z.string(), name: z.string(), value: z.string() });

const carriedKey = z.strictObject({
  store: z.string(),
  reference: z.string(),
  /** The SubjectPublicKeyInfo, in hex. */
  publicKey: z.string(),
  /** PEM. Absent if the key cannot leave its store. */
  privateKey: z.string().optional(),
});

/** All of a CA but its ledger, which is too large to hold at once. */
export const snapshotSchema = z.strictObject({
  takenAt: z.number(),
  maxTtl: z.number(),
  /** The authority record, as stored. */
  authority: z.string(),
  records: z.array(rawRecord),
  keys: z.array(carriedKey),
});

export type RawRecord = z.output<typeof rawRecord>;
export type CarriedKey = z.output<typeof carriedKey>;
export type Snapshot = z.output<typeof snapshotSchema>;

/** Every record but the authority's and the store's own bookkeeping, in a fixed order. */
export async function readRecords(store: Store): Promise<(RawRecord & { version: string })[]> {
  const kinds = (await store.kinds()).filter((kind) => kind !== AUTHORITY_KIND && !isBookkeeping(kind));
  const lists = [];
  for (const kind of kinds.sort()) {
    const stored = (await store.list(kind)).sort((a, b) => (a.name < b.name ? -1 : 1));
    lists.push(stored.map((record) => ({ kind, ...record })));
  }
  return lists.flat();
}

export const unversioned = ({ kind, name, value }: RawRecord): RawRecord => ({ kind, name, value });

/**
 * Reads a CA that may be running. Each record is at least as new as the start of the call, and the records and keys
 * all belong to one epoch: if a rotation step comes in between, it starts over.
 */
export async function takeSnapshot(ca: StoredCa): Promise<Snapshot> {
  const { store, clock, maxTtl, log } = ca;
  const takenAt = clock();
  const before = await readRecord(ca);
  if (!before) throw new Error('there is no CA in the store to copy; check --config, dataDir and store');
  const records = (await readRecords(store)).map(unversioned);

  const keys: CarriedKey[] = [];
  // The record's unused keys are left behind: nothing will sign with them again, and one may have been stolen.
  const inUse = generationsOf(before).flatMap(({ held }) => held ?? []);
  for (const held of inUse) keys.push(carried(held.key, await openHeldKey(ca, held)));
  for (const key of records.flatMap(({ value }) => keysIn(value))) {
    try {
      keys.push(carried(key, await ca.keys.open(key)));
    } catch (error) {
      log.warn(`leaving out the key ${key.reference}, which does not sign yet: ${explain(error)}`);
    }
  }

  const [authority] = await store.list(AUTHORITY_KIND);
  const after = await readRecord(ca);
  if (!authority || after?.epoch !== before.epoch) return takeSnapshot(ca);
  return { takenAt, maxTtl, authority: authority.value, records, keys };
}

function carried(key: KeyReference, { publicKey, privateKey }: Signer): CarriedKey {
  return {
    ...key,
    publicKey: spkiOf(publicKey).toString('hex'),
    ...(privateKey && { privateKey: writePrivateKey(privateKey) }),
  };
}
