import type { Store } from '../../src/store/store.js';

// What a lost disk, a careless `kubectl delete` or a stale standby does to a store.

/** Every record, to put back later. */
export async function copyOf(store: Store) {
  const lists = await Promise.all(
    (await store.kinds()).map(async (kind) => (await store.list(kind)).map((record) => ({ kind, ...record }))),
  );
  return lists.flat();
}

/** Makes `copy` the store's only content, the CA record last. */
export async function putBack(store: Store, copy: Awaited<ReturnType<typeof copyOf>>) {
  const kept = new Set(copy.map(({ kind, name }) => `${kind}/${name}`));
  const gone = (await copyOf(store)).filter(({ kind, name }) => !kept.has(`${kind}/${name}`));
  const changes = [...gone.map((record) => ({ ...record, value: undefined })), ...copy];
  for (const { kind, name, value } of changes.sort(
    (a, b) => Number(a.kind === 'authority') - Number(b.kind === 'authority'),
  )) {
    for (let done = false; !done; ) {
      const version = (await store.get(kind, name))?.version;
      done = Boolean(
        value === undefined
          ? !version || (await store.delete(kind, name, version))
          : await store.put(kind, name, value, version),
      );
    }
  }
}

export const emptyStore = (store: Store) => putBack(store, []);
