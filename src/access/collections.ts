export function groupBy<T, K>(items: Iterable<T>, keyOf: (item: T) => K): Map<K, T[]> {
  const groups = new Map<K, T[]>();
  for (const item of items) addTo(groups, keyOf(item), item);
  return groups;
}

export function addTo<K, T>(groups: Map<K, T[]>, key: K, item: T): void {
  const group = groups.get(key);
  if (group) group.push(item);
  else groups.set(key, [item]);
}

export function unique<T>(items: Iterable<T>): T[] {
  return [...new Set(items)];
}

/** The first item with each key. */
export function uniqueBy<T>(items: Iterable<T>, keyOf: (item: T) => unknown): T[] {
  const firsts = new Map<unknown, T>();
  for (const item of items) {
    const key = keyOf(item);
    if (!firsts.has(key)) firsts.set(key, item);
  }
  return [...firsts.values()];
}

/** Remembers a result for as long as the object that it was computed from lives. */
export function memoize<K extends object, T>(compute: (key: K) => T): (key: K) => T {
  const results = new WeakMap<K, T>();
  return (key) => {
    if (!results.has(key)) results.set(key, compute(key));
    return results.get(key) as T;
  };
}

/** Remembers a result for each mesh, or other owner, and each key within it. */
export function memoizeIn<O extends object, K, T>(compute: (owner: O, key: K) => T): (owner: O, key: K) => T {
  const resultsOf = memoize((_owner: O) => new Map<K, T>());
  return (owner, key) => {
    const results = resultsOf(owner);
    if (!results.has(key)) results.set(key, compute(owner, key));
    return results.get(key) as T;
  };
}

export function find<T>(items: Iterable<T>, wanted: (item: T) => boolean = () => true): T | undefined {
  for (const item of items) if (wanted(item)) return item;
  return undefined;
}
