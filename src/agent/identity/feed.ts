/** A value that is replaced now and then. */
export interface Feed<T> {
  /** Undefined until there is one. */
  get(): T | undefined;
  set(value: T): void;
  /** Calls `listener` after each change, until the function that it gives is called. */
  watch(listener: () => void): () => void;
}

export function newFeed<T>(): Feed<T> {
  let current: T | undefined;
  const listeners = new Set<() => void>();
  return {
    get: () => current,
    set(value) {
      current = value;
      for (const listener of [...listeners]) listener();
    },
    watch(listener) {
      listeners.add(listener);
      return () => void listeners.delete(listener);
    },
  };
}
