export interface StoredValue {
  readonly name: string;
  readonly value: string;
  /** Opaque. It changes with every write, and is not used again if the record is deleted and made anew. */
  readonly version: string;
}

/** Says which records are wanted. A store may give others too. */
export interface ScanHint {
  /** Those whose value has this text. */
  readonly containing?: string;
  readonly names?: readonly string[];
}

/** A `put` or, with no value, a `delete`. */
export type Change =
  | { readonly name: string; readonly value: string; readonly version?: string }
  | { readonly name: string; readonly value?: undefined; readonly version: string };

/**
 * Small records that every replica agrees on. Each method throws if the store cannot be reached, within a bounded
 * time: "no such record" is only ever said by a store that answered.
 */
export interface Store {
  get(kind: string, name: string): Promise<StoredValue | undefined>;
  list(kind: string): Promise<StoredValue[]>;
  /** A cheaper `list`, a batch at a time, for a store that has one. It is no snapshot. */
  scan?(kind: string, hint: ScanHint): AsyncIterable<[name: string, value: string][]>;
  /** Up to `limit` records, in the order of their names' bytes, from the first or `after` a name. See `batchesOf`. */
  page?(kind: string, limit: number, after?: string): Promise<StoredValue[]>;
  /**
   * Compare-and-swap: writes only if the record is at `version` or, with none given, does not exist. Gives the new
   * version, or undefined if someone else got there first.
   */
  put(kind: string, name: string, value: string, version?: string): Promise<string | undefined>;
  /** Deletes only if the record is at `version`, and says whether it did. */
  delete(kind: string, name: string, version: string): Promise<boolean>;
  /** Changes to different records, in one commit. Each is compared by itself. See `applyChanges`. */
  apply?(kind: string, changes: readonly Change[]): Promise<boolean[]>;
  /** Every kind that has a record. */
  kinds(): Promise<string[]>;
  /** The time by the store's own clock, at most a second slow. Absent where that clock is ours. */
  now?(): Promise<number>;
  /** Reads everything in search of damage, for `castellan check`. Absent where a database server sees to that. */
  verify?(): Promise<void>;
  close(): Promise<void>;
}
