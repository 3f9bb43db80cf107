import type { KeyObject } from 'node:crypto';
import type { KeyStore, KeyStoreNeeds } from '../../../keystores/keystore.js';
import { type KeyType, type Signer, verifying } from '../../pki/signer.js';
import { NeedsOperator, UsageError } from '../../runtime/errors.js';
import type { KeyReference } from '../record.js';

/** The key store for new keys, and any that older keys are still in. */
export interface Keyring {
  /** Where new keys go. */
  preferred(): Promise<KeyStore>;
  /** The key that `existing` names in the preferred store or, without that, a new one there called `name`. */
  provide(name: string, keyType: KeyType, existing?: string): Promise<KeyReference>;
  /** Checks the preferred store, and that the `existing` keys in it can sign. */
  check(needs: KeyStoreNeeds, existing: readonly string[]): Promise<void>;
  open(key: KeyReference): Promise<Signer>;
  /** The names of the keys in those key stores that can list them, or only in those of these `types`. */
  list(types?: readonly string[]): Promise<string[]>;
  /** Writes a key that has gone missing back under its name. False if it is there, or its store takes in no keys. */
  putBack(key: KeyReference, privateKey: KeyObject): Promise<boolean>;
  destroy(key: KeyReference): Promise<void>;
  close(): Promise<void>;
}

/** A key store that is opened at first use. */
export interface KeyStoreChoice {
  readonly type: string;
  open(): Promise<KeyStore>;
}

export function keyring(preferred: KeyStoreChoice, others: readonly KeyStoreChoice[]): Keyring {
  const opened = new Map<KeyStoreChoice, Promise<KeyStore>>();

  function use(choice: KeyStoreChoice): Promise<KeyStore> {
    const opening = opened.get(choice) ?? choice.open();
    opened.set(choice, opening);
    opening.catch(() => opened.delete(choice));
    return opening;
  }

  /** Two stores may be of one type, as in a move between regions. The first that can open the key has it. */
  async function find({ store, reference }: KeyReference): Promise<{ keystore: KeyStore; signer: Signer }> {
    let failure: unknown;
    for (const choice of [preferred, ...others].filter(({ type }) => type === store)) {
      try {
        const keystore = await use(choice);
        return { keystore, signer: await keystore.open(reference) };
      } catch (error) {
        failure ??= error;
      }
    }
    throw (
      failure ?? new UsageError(`the CA key is in a ${store} key store; set that as keystore or as previousKeystore`)
    );
  }

  return {
    preferred: () => use(preferred),
    async provide(name, keyType, existing) {
      const keystore = await use(preferred);
      const reference = existing
        ? ((await keystore.pin?.(existing)) ?? existing)
        : await keystore.create(name, keyType);
      return { store: keystore.type, reference };
    },
    async check(needs, existing) {
      const keystore = await use(preferred);
      await keystore.check?.(needs);
      for (const reference of existing)
        await verifying(await keystore.open(reference)).sign(Buffer.from('Castellan checks that this key signs'));
    },
    async open(key) {
      const { signer } = await find(key);
      return signer.privateKey ? signer : verifying(signer);
    },
    async list(types) {
      const choices = [preferred, ...others].filter(({ type }) => types?.includes(type) ?? true);
      const lists = await Promise.all(choices.map(async (choice) => (await use(choice)).list?.() ?? []));
      return [...new Set(lists.flat())].sort();
    },
    async putBack(key, privateKey) {
      const choice = [preferred, ...others].find(({ type }) => type === key.store);
      const keystore = choice && (await use(choice));
      // A key store that failed for a moment has lost nothing.
      if (!keystore?.import || (await find(key).catch(() => undefined))) return false;
      return (await keystore.import(key.reference, privateKey)) === key.reference;
    },
    async destroy({ store, reference }) {
      const choices = [preferred, ...others].filter(({ type }) => type === store);
      if (choices.length === 0)
        throw new UsageError(`key ${reference} is in a ${store} key store, which is not configured`);
      const keystores = await Promise.all(choices.map(use));
      if (keystores.length > 1 && (await differ(keystores, reference))) {
        throw new NeedsOperator(
          `keystore and previousKeystore have different keys called ${reference}, so neither is destroyed; delete the old one yourself`,
        );
      }
      for (const keystore of keystores) await keystore.destroy(reference);
    },
    async close() {
      await Promise.allSettled([...opened.values()].map(async (keystore) => (await keystore).close?.()));
    },
  };
}

async function differ(keystores: readonly KeyStore[], reference: string): Promise<boolean> {
  const opened = await Promise.allSettled(keystores.map((keystore) => keystore.open(reference)));
  const keys = opened.flatMap((result) => (result.status === 'fulfilled' ? [result.value.publicKey] : []));
  return keys.some((key) => keys.some((other) => !other.equals(key)));
}
