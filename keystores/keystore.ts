import type { KeyObject } from 'node:crypto';
import type { KeyType, Signer } from '../src/pki/signer.js';

/** Where CA keys are kept. */
export interface KeyStore {
  /** Stored beside each key's reference, to tell later which store can open it. */
  readonly type: string;
  /**
   * Makes a key called `name` (lower-case letters, digits and dashes) and gives a reference that opens it. If the name
   * is taken, it gives the reference of the key that has it: a retry after a crash, or a racing replica, leaks no key.
   */
  create(name: string, keyType: KeyType): Promise<string>;
  /** Throws if there is no such key. */
  open(reference: string): Promise<Signer>;
  /** Does nothing if there is no such key. */
  destroy(reference: string): Promise<void>;
  /** The names of the keys that are there. A first start that finds another CA's stops and asks for a person. */
  list?(): Promise<string[]>;
  /** Turns what a person calls a key into a reference that cannot come to mean another, as an alias can. */
  pin?(reference: string): Promise<string>;
  /** Like `create`, for an existing key. Throws if another key has the name. Absent where keys cannot be brought in. */
  import?(name: string, privateKey: KeyObject): Promise<string>;
  /** Reaches the store and tries what can be tried without making a key, for `castellan check`. */
  check?(needs?: KeyStoreNeeds): Promise<void>;
  close?(): Promise<void>;
}

/** What the configuration will ask of a key store, beyond signing. */
export interface KeyStoreNeeds {
  readonly create: boolean;
  readonly destroy: boolean;
}

/** Makes a call that leaves the process, with a timeout, a few retries and a limit on how many run at once. */
export type BoundedCall = <T>(
  task: (signal: AbortSignal) => Promise<T>,
  limits?: { attempts?: number; timeout?: number; idempotent?: boolean; transient?: (error: unknown) => boolean },
) => Promise<T>;

/** Tells the operator of something that is left for them to do. */
export type Warn = (message: string, cause?: unknown) => void;
