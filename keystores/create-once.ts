import type { Warn } from './keystore.js';

export interface Claim {
  readonly reference: string;
  /** Whether it is so new that the key store may not show its key everywhere yet. */
  readonly recent: boolean;
}

/** Which key has each name. Every replica sees the same claims. */
export interface Claims {
  get(name: string): Promise<Claim | undefined>;
  /** How long ago, in milliseconds, a name was claimed for this key. Undefined if none was. */
  ageOf(reference: string): Promise<number | undefined>;
  /** Claims `name` if it is free, or still held by `replacing`. Gives the reference that holds it afterwards. */
  claim(name: string, reference: string, replacing?: string): Promise<string>;
}

/** A store that lets any number of keys have one name. */
export interface NamedKeys {
  /** The references of the usable keys that were made under the name. */
  find(): Promise<string[]>;
  make(): Promise<string>;
  exists(reference: string): Promise<boolean>;
  destroy(reference: string): Promise<void>;
  /** Whether `reference` names a key, and another than `winner`. Only where one key can go by several references. */
  isSpare?(reference: string, winner: string): Promise<boolean>;
}

/**
 * `KeyStore.create` for such a store. A key that a crash left behind is found and used. Replicas that race may each
 * make one: the first claim wins, and the others, which have signed nothing, are destroyed.
 */
export async function createOnce(name: string, keys: NamedKeys, claims: Claims, warn: Warn): Promise<string> {
  const claimed = await claims.get(name);
  if (claimed && (claimed.recent || (await keys.exists(claimed.reference)))) return claimed.reference;

  const candidate = (await keys.find())[0] ?? (await keys.make());
  const winner = await claims.claim(name, candidate, claimed?.reference);
  // Looked for again, since a replica may have made a key meanwhile and crashed.
  for (const spare of new Set([candidate, ...(await keys.find())])) {
    if (spare === winner || spare === claimed?.reference) continue;
    const proven = await (keys.isSpare?.(spare, winner) ?? Promise.resolve(true)).catch((cause: unknown) =>
      warn(`key ${spare} is kept, since it may be the key in use, ${winner}`, cause),
    );
    if (!proven) continue;
    await keys.destroy(spare).catch((cause: unknown) => warn(`key ${spare} was never used; delete it`, cause));
  }
  return winner;
}
