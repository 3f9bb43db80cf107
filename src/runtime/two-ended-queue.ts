import { type LinkedList, linkedList } from './linked-list.js';

export interface TwoEndedQueue<T> {
  add(key: string, item: T): void;
  /** Says whether it was there. */
  remove(item: T): boolean;
  /** The next item of a key that `mayServe` accepts, if there is one. */
  take(mayServe: (key: string) => boolean): T | undefined;
  size(): number;
}

interface Entry<T> {
  readonly key: string;
  readonly item: T;
}

/**
 * Every other turn goes round-robin among the keys, each key's oldest item first, so nobody waits for ever. The turns
 * in between go to the newest item of all, so one who comes after a crowd need not wait for it.
 */
export function twoEndedQueue<T>(): TwoEndedQueue<T> {
  const arrivals = linkedList<Entry<T>>();
  /** In round-robin order. None is empty. */
  const flows = new Map<string, LinkedList<T>>();
  const places = new Map<T, { key: string; leaveArrivals(): void; leaveFlow(): void }>();
  let newestsTurn = false;

  function remove(item: T): boolean {
    const place = places.get(item);
    if (!place) return false;
    places.delete(item);
    place.leaveArrivals();
    place.leaveFlow();
    if (flows.get(place.key)?.size === 0) flows.delete(place.key);
    return true;
  }

  function nextInRotation(mayServe: (key: string) => boolean): T | undefined {
    for (const [key, flow] of flows) {
      if (!mayServe(key)) continue;
      flows.delete(key);
      flows.set(key, flow);
      return flow.first();
    }
    return undefined;
  }

  return {
    add(key, item) {
      const flow = flows.get(key) ?? linkedList<T>();
      flows.set(key, flow);
      places.set(item, { key, leaveArrivals: arrivals.append({ key, item }), leaveFlow: flow.append(item) });
    },
    remove,
    take(mayServe) {
      const newest = newestsTurn ? arrivals.last() : undefined;
      const item = newest && mayServe(newest.key) ? newest.item : nextInRotation(mayServe);
      if (item === undefined) return undefined;
      remove(item);
      newestsTurn = !newestsTurn;
      return item;
    },
    size: () => places.size,
  };
}
