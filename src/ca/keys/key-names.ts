import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import { recordsOf } from '../../store/records.js';
import type { Store } from '../../store/store.js';

export const KEY_NAMES_KIND = 'key-names';
const NAME = 'prefix';

const prefixIn = (store: Store) => recordsOf(store, KEY_NAMES_KIND, z.strictObject({ prefix: z.string() }));
const newPrefix = () => ({ prefix: randomBytes(6).toString('hex') });

/**
 * The name for a new key. It is the same for every replica and every retry, so none leaks a key, and it differs from
 * the names of any other CA that shares the key store.
 */
export async function keyName(store: Store, suffix: string | number): Promise<string> {
  const { value } = await prefixIn(store).update(NAME, (current) => current ?? newPrefix());
  return `castellan-${value.prefix}-${suffix}`;
}

/** Undefined for a key that no Castellan named. One that a restore brought in has the prefix `moved`. */
export function parseKeyName(name: string): { prefix: string; suffix: string } | undefined {
  const [, prefix, suffix] = /^castellan-([0-9a-f]{12}|moved)-(.+)$/.exec(name) ?? [];
  return prefix && suffix ? { prefix, suffix } : undefined;
}

export async function readKeyPrefix(store: Store): Promise<string | undefined> {
  return (await prefixIn(store).get(NAME))?.value.prefix;
}

/** Keeps new keys clear of those that a lost history made, and that may have been stolen. */
export async function changeKeyPrefix(store: Store): Promise<void> {
  await prefixIn(store).update(NAME, newPrefix);
}
