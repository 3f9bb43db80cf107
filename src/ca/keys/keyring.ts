import { randomBytes } from 'node:crypto';
import { z } from 'zod';
import type { KeyStore, KeyStoreNeeds } from '../../../keystores/keystore.js';
import { type KeyType, type Signer, verifying } from '../../pki/signer.js';
import { NeedsOperator, UsageError } from '../../runtime/errors.js';
import { recordsOf } from '../../store/records.js';
import type { Store } from '../../store/store.js';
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

export const KEY_NAMES_KIND = 'key-names';

/**
 * The name for a new key. It is the same for every replica and every retry, so none leaks a key, and it differs from
 * the names of any other CA that shares the key store.
 */
export async function keyName(store: Store, suffix: string | number): Promise<string> {
  const names = recordsOf(store, KEY_NAMES_KIND, z.strictObject({ prefix: z.string() }));
  const { value } = await names.update('prefix', (current) => current ?? { prefix: randomBytes(6).toString('hex') });
  return `castellan-${value.prefix}-${suffix}`;
}
