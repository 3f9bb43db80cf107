import { z } from 'zod';
import type { Store, StoredValue } from './store.js';

export interface Versioned<T> {
  readonly name: string;
  readonly value: T;
  readonly version: string;
}

/** The records of one kind, checked as they are read. */
export interface Records<T> {
  get(name: string): Promise<Versioned<T> | undefined>;
  list(): Promise<Versioned<T>[]>;
  /** Compare-and-swap, as {@link Store.put}. */
  put(name: string, value: T, version?: string): Promise<Versioned<T> | undefined>;
  /**
   * Reads, applies `change` and writes, starting over if another writer came between. `change` may run several times.
   * To write nothing it returns its argument, or throws.
   */
  update(name: string, change: (current: T | undefined) => T | Promise<T>): Promise<Versioned<T>>;
  delete(record: Versioned<T>): Promise<boolean>;
}

/** Stored with every record. Raise it with any change that an earlier release would misread or drop. */
const FORMAT = 1;
const MAX_ATTEMPTS = 100;

export function recordsOf<T extends object>(store: Store, kind: string, schema: z.ZodType<T>): Records<T> {
  function decode({ name, value, version }: StoredValue): Versioned<T> {
    try {
      const { format, ...fields } = JSON.parse(value);
      if (format !== FORMAT)
        throw new Error(`it has format ${format}, and this release reads ${FORMAT}; upgrade Castellan`);
      return { name, value: schema.parse(fields), version };
    } catch (error) {
      const cause = error instanceof z.ZodError ? z.prettifyError(error) : error;
      throw new Error(`cannot read the stored record ${kind}/${name}`, { cause });
    }
  }

  const records: Records<T> = {
    async get(name) {
      const stored = await store.get(kind, name);
      return stored && decode(stored);
    },
    list: async () => (await store.list(kind)).map(decode),
    async put(name, value, expected) {
      const version = await store.put(kind, name, JSON.stringify({ format: FORMAT, ...value }), expected);
      return version === undefined ? undefined : { name, value, version };
    },
    async update(name, change) {
      for (let attempt = 0; attempt < MAX_ATTEMPTS; attempt++) {
        const current = await records.get(name);
        const value = await change(current?.value);
        const written = value === current?.value ? current : await records.put(name, value, current?.version);
        if (written) return written;
      }
      throw new Error(`too many writers are changing the record ${kind}/${name} at once`);
    },
    delete: ({ name, version }) => store.delete(kind, name, version),
  };
  return records;
}
