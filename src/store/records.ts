import { z } from 'zod';
import { nextTurn } from '../runtime/slices.js';
import { applyChanges, batchesOf } from './batches.js';
import type { ScanHint, Store, StoredValue } from './store.js';

export interface Versioned<T> {
  readonly name: string;
  readonly value: T;
  readonly version: string;
}

/** The records of one kind, checked as they are read. */
export interface Records<T> {
  get(name: string): Promise<Versioned<T> | undefined>;
  list(): Promise<Versioned<T>[]>;
  /** A `list` in batches of at most `size`, as {@link batchesOf}. */
  batches(size: number): AsyncIterable<Versioned<T>[]>;
  /**
   * For a report on very many records, never for a decision: those in today's format are not checked. Other work
   * gets a turn after each batch.
   */
  skim(visit: (name: string, value: T) => void, hint?: ScanHint): Promise<void>;
  /** Compare-and-swap, as {@link Store.put}. */
  put(name: string, value: T, version?: string): Promise<Versioned<T> | undefined>;
  /**
   * Reads, applies `change` and writes, starting over if another writer came between. `change` may run several times.
   * To write nothing it returns its argument, or throws.
   */
  update(name: string, change: (current: T | undefined) => T | Promise<T>): Promise<Versioned<T>>;
  delete(record: Versioned<T>): Promise<boolean>;
  /** Deletes each record that has not changed since it was read, and says which, as {@link applyChanges}. */
  deleteAll(records: readonly Versioned<T>[]): Promise<boolean[]>;
}

/**
 * Turns a record's fields in one format into those of the next. Each kind starts at format 1, and gains a step with
 * any change that an earlier release would misread or drop. Released steps are never edited.
 */
export type Upgrade = (fields: Record<string, unknown>) => Record<string, unknown>;

const MAX_ATTEMPTS = 100;
const SKIM_BATCH = 1000;

/** Between the records of one kind and the text that is stored. */
export interface Codec<T> {
  encode(value: T): string;
  decode(name: string, text: string): T;
  /** As `decode`, but it trusts a record that is in today's format. */
  parse(name: string, text: string): T;
}

export function codecOf<T extends object>(
  kind: string,
  schema: z.ZodType<T>,
  upgrades: readonly Upgrade[] = [],
): Codec<T> {
  const latest = 1 + upgrades.length;
  const codec: Codec<T> = {
    encode: (value) => JSON.stringify({ format: latest, ...value }),
    parse(name, text) {
      try {
        const value = JSON.parse(text);
        if (value.format === latest) return value;
      } catch {
        // `decode` says which record is damaged.
      }
      return codec.decode(name, text);
    },
    decode(name, text) {
      try {
        const { format, ...fields } = JSON.parse(text);
        if (!Number.isInteger(format) || format < 1 || format > latest)
          throw new Error(`it has format ${format}, and this release reads ${latest}; upgrade Castellan`);
        return schema.parse(upgrades.slice(format - 1).reduce((older, upgrade) => upgrade(older), fields));
      } catch (error) {
        const cause = error instanceof z.ZodError ? z.prettifyError(error) : error;
        throw new Error(`cannot read the stored record ${kind}/${name}`, { cause });
      }
    },
  };
  return codec;
}

export function recordsOf<T extends object>(
  store: Store,
  kind: string,
  schema: z.ZodType<T>,
  upgrades?: readonly Upgrade[],
): Records<T> {
  const codec = codecOf(kind, schema, upgrades);
  const decode = ({ name, value, version }: StoredValue): Versioned<T> => ({
    name,
    value: codec.decode(name, value),
    version,
  });

  const records: Records<T> = {
    async get(name) {
      const stored = await store.get(kind, name);
      return stored && decode(stored);
    },
    list: async () => (await store.list(kind)).map(decode),
    async *batches(size) {
      for await (const batch of batchesOf(store, kind, size)) yield batch.map(decode);
    },
    async skim(visit, hint = {}) {
      async function* listed(): AsyncGenerator<[string, string][]> {
        for await (const batch of batchesOf(store, kind, SKIM_BATCH))
          yield batch.map(({ name, value }) => [name, value]);
      }
      for await (const batch of store.scan?.(kind, hint) ?? listed()) {
        for (const [name, value] of batch) visit(name, codec.parse(name, value));
        await nextTurn();
      }
    },
    async put(name, value, expected) {
      const version = await store.put(kind, name, codec.encode(value), expected);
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
    deleteAll(unwanted) {
      const changes = unwanted.map(({ name, version }) => ({ name, version }));
      return applyChanges(store, kind, changes);
    },
  };
  return records;
}
