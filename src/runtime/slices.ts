import { setImmediate as nextTurn } from 'node:timers/promises';

// Long work shares the event loop with requests, so it is done in slices, with a turn of the loop between them. To
// await is not enough: a promise that needs no I/O, as from SQLite, goes on before any socket is read.

/** A slice ends after this many items, or this many milliseconds. */
export const SLICE = { items: 500, time: 5 } as const;

export { nextTurn };

/**
 * Gives the items one by one, and lets other work run between slices. Other work may change the collection meanwhile.
 *
 * @example for await (const pod of inSlices(pods)) index(pod);
 */
export async function* inSlices<T>(items: Iterable<T> | AsyncIterable<T>): AsyncGenerator<T> {
  let [count, spent] = [0, 0];
  for await (const item of items) {
    // The wait for an item does not count, or a stream would get only one read in each turn of a busy loop.
    const began = performance.now();
    yield item;
    spent += performance.now() - began;
    if (++count === SLICE.items || spent > SLICE.time) {
      await nextTurn();
      [count, spent] = [0, 0];
    }
  }
}

export async function mapInSlices<T, U>(items: Iterable<T>, map: (item: T) => U): Promise<U[]> {
  const mapped: U[] = [];
  for await (const item of inSlices(items)) mapped.push(map(item));
  return mapped;
}

/** A stable merge sort, as `toSorted` is. */
export async function sortInSlices<T>(items: readonly T[], compare: (a: T, b: T) => number): Promise<T[]> {
  if (items.length <= 2 * SLICE.items) return items.toSorted(compare);
  const middle = items.length >> 1;
  const left = await sortInSlices(items.slice(0, middle), compare);
  await nextTurn();
  const right = await sortInSlices(items.slice(middle), compare);
  const merged: T[] = [];
  let [l, r] = [0, 0];
  while (l < left.length && r < right.length) {
    // One comparison for each item, where a slice that is sorted takes about ten.
    if (merged.length % (10 * SLICE.items) === 0) await nextTurn();
    merged.push((compare(left[l] as T, right[r] as T) <= 0 ? left[l++] : right[r++]) as T);
  }
  return merged.concat(left.slice(l), right.slice(r));
}
