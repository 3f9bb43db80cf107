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
  /** Like `create`, for an existing key. Throws if another key has the name. Absent where keys cannot be brought in. */
  import?(name: string, privateKey: KeyObject): Promise<string>;
  /** Reaches the store and tries what can be tried without making a key, for `castellan check`. */
  check?(): Promise<void>;
  close?(): Promise<void>;
}
