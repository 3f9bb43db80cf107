/**
 * Values in the order in which they came, with every operation in constant time. A `Set` will not do: it finds its first
 * value by stepping over the places of those that were deleted.
 */
export interface LinkedList<T> {
  readonly size: number;
  first(): T | undefined;
  last(): T | undefined;
  /** Gives the function that removes the value again, to be called at most once. */
  append(value: T): () => void;
}

interface Link<T> {
  readonly value: T;
  previous?: Link<T>;
  next?: Link<T>;
}

export function linkedList<T>(): LinkedList<T> {
  let first: Link<T> | undefined;
  let last: Link<T> | undefined;
  const list = {
    size: 0,
    first: () => first?.value,
    last: () => last?.value,
    append(value: T) {
      const link: Link<T> = { value, previous: last };
      if (last) last.next = link;
      else first = link;
      last = link;
      list.size++;
      return () => {
        if (link.previous) link.previous.next = link.next;
        else first = link.next;
        if (link.next) link.next.previous = link.previous;
        else last = link.previous;
        list.size--;
      };
    },
  };
  return list;
}
