import { createPublicKey } from 'node:crypto';
import { z } from 'zod';
import type { CaContext } from '../ca/context.js';
import type { AuthorityRecord } from '../ca/record.js';
import type { PublishedKeys } from '../ca/trust.js';
import type { Signer } from '../pki/signer.js';
import { NeedsOperator } from '../runtime/errors.js';
import { type Records, recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';

// The one record that says which key signs JWT-SVIDs, and which keys are published.

const listedKey = z.strictObject({
  kid: z.string(),
  /** PEM. */
  publicKey: z.string(),
  key: z.strictObject({ store: z.string(), reference: z.string() }),
  /** When it became the current key, the next one, or a retired one. */
  since: z.number(),
});

/** What the CA record showed of its emergencies. `resetAt` is the time of the last, or of the CA's creation. */
const emergencies = z.strictObject({ resetAt: z.number(), distrusted: z.array(z.string()) });

const jwtRecord = z.strictObject({
  /** Rises with every change. */
  sequence: z.number(),
  /** How many keys there have been. It names the next. */
  generations: z.number(),
  madeAfter: emergencies,
  current: listedKey,
  next: listedKey.optional(),
  retired: z.array(listedKey),
  /** Keys that may be destroyed, as `[store, reference]`: a backup carries every `{ store, reference }`. */
  unusedKeys: z.array(z.tuple([z.string(), z.string()])),
});

export type ListedKey = z.output<typeof listedKey>;
export type JwtRecord = z.output<typeof jwtRecord>;

export const JWT_RECORD_NAME = 'state';
export const jwtRecords = (store: Store): Records<JwtRecord> => recordsOf(store, 'jwt-keys', jwtRecord);

export async function readJwtRecord(store: Store): Promise<JwtRecord | undefined> {
  return (await jwtRecords(store).get(JWT_RECORD_NAME))?.value;
}

export function emergenciesOf({ history, distrusted }: AuthorityRecord): JwtRecord['madeAfter'] {
  const reset = history.findLast(({ event }) => event === 'emergency' || event === 'created');
  return { resetAt: reset?.at ?? 0, distrusted };
}

/**
 * `record`, unless the CA has had an emergency rotation since its keys were made. So the write that replaces the root
 * also ends the JWT keys, and no crash can come between the two.
 */
export function inForce(record: JwtRecord | undefined, ca: AuthorityRecord): JwtRecord | undefined {
  if (!record) return undefined;
  const [now, then] = [emergenciesOf(ca), record.madeAfter];
  const ended = now.resetAt > then.resetAt || now.distrusted.some((caId) => !then.distrusted.includes(caId));
  return ended ? undefined : record;
}

export const listedKeys = ({ current, next, retired }: JwtRecord): ListedKey[] => [
  current,
  ...(next ? [next] : []),
  ...retired,
];

/** While JWT-SVIDs are off no key is published, but the bundle's sequence must not go back. */
export function publishedKeys(record: JwtRecord | undefined, ca: AuthorityRecord, enabled: boolean): PublishedKeys {
  const listed = enabled && record && inForce(record, ca) ? listedKeys(record) : [];
  const keys = listed.map(({ kid, publicKey }) => ({ kid, publicKey: createPublicKey(publicKey) }));
  return { keys, sequence: record?.sequence ?? 0 };
}

/** Opens a key, and throws unless it is the one that is published. */
export async function openListedKey({ keys }: Pick<CaContext, 'keys'>, { key, publicKey }: ListedKey): Promise<Signer> {
  const signer = await keys.open(key);
  if (signer.publicKey.equals(createPublicKey(publicKey))) return signer;
  throw new NeedsOperator(
    `key ${key.reference} is not the JWT key that is published; give every replica the same key store`,
  );
}
