import type { Change, Store, StoredValue } from './store.js';

// Work on very many records: in batches where the store has them, and with its plain methods where it has not.

/** Enough for etcd to share its commits among them, and no burden to an API server. */
const CALLS_AT_ONCE = 8;

/** The order of UTF-8 bytes, as in the databases. JavaScript's own differs beyond U+FFFF. */
export const compareNames = (a: string, b: string): number => Buffer.compare(Buffer.from(a), Buffer.from(b));

/**
 * A kind's records by name, at most `size` at a time. It is no snapshot, but a record that exists throughout is given
 * exactly once, so the caller may write between batches.
 */
export async function* batchesOf(store: Store, kind: string, size: number): AsyncGenerator<StoredValue[]> {
  if (!store.page) {
    const all = (await store.list(kind)).sort((a, b) => compareNames(a.name, b.name));
    for (let start = 0; start < all.length; start += size) yield all.slice(start, start + size);
    return;
  }
  for (let after: string | undefined; ; ) {
    const page = await store.page(kind, size, after);
    after = page.at(-1)?.name;
    if (page.length > 0) yield page;
    if (page.length < size) return;
  }
}

/** Compare-and-swap on many different records. Says of each change whether it was made. */
export async function applyChanges(store: Store, kind: string, changes: readonly Change[]): Promise<boolean[]> {
  if (changes.length === 0) return [];
  if (store.apply) return store.apply(kind, changes);
  const apply = async ({ name, value, version }: Change): Promise<boolean> =>
    value === undefined
      ? store.delete(kind, name, version)
      : (await store.put(kind, name, value, version)) !== undefined;
  const made: boolean[] = [];
  for (let start = 0; start < changes.length; start += CALLS_AT_ONCE) {
    made.push(...(await Promise.all(changes.slice(start, start + CALLS_AT_ONCE).map(apply))));
  }
  return made;
}
