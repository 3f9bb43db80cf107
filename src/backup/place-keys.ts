import { createHash } from 'node:crypto';
import type { Keyring } from '../authority/keyring.js';
import type { KeyReference } from '../authority/record.js';
import { UsageError } from '../common/errors.js';
import { readPrivateKey, spkiOf } from '../pki/signer.js';
import { sameKey } from './key-references.js';
import type { CarriedKey } from './snapshot.js';

/** Brings the keys in, and gives a function from a key's old reference to its new one. */
export type Placement = () => Promise<(key: KeyReference) => KeyReference>;

/** Works out how `keys` will reach each key, and throws if it cannot. It writes nothing until the result is called. */
export async function planKeys(keys: Keyring, carried: readonly CarriedKey[]): Promise<Placement> {
  const moves: { from: KeyReference; move(): Promise<KeyReference> }[] = [];
  for (const key of carried) {
    try {
      await prove(keys, key, key.publicKey);
    } catch (cause) {
      const { reference, store, publicKey, privateKey } = key;
      if (privateKey === undefined) {
        throw new UsageError(
          `key ${reference} cannot leave its ${store} key store, and this configuration does not reach it there`,
          { cause },
        );
      }
      const keystore = await keys.preferred();
      const bringIn = keystore.import?.bind(keystore);
      if (!bringIn) {
        throw new UsageError(
          `a ${keystore.type} key store cannot take in key ${reference}; use the file key store, and move on by a rotation`,
        );
      }
      // Named after the key itself, so that a second attempt finds the first one's and no other key has the name.
      const name = `castellan-moved-${createHash('sha256').update(publicKey).digest('hex').slice(0, 16)}`;
      moves.push({
        from: key,
        async move() {
          const moved = { store: keystore.type, reference: await bringIn(name, readPrivateKey(privateKey)) };
          await prove(keys, moved, publicKey);
          return moved;
        },
      });
    }
  }

  return async () => {
    const done: { from: KeyReference; to: KeyReference }[] = [];
    for (const { from, move } of moves) done.push({ from, to: await move() });
    return (key) => done.find(({ from }) => sameKey(from, key))?.to ?? key;
  };
}

async function prove(keys: Keyring, key: KeyReference, publicKey: string): Promise<void> {
  const signer = await keys.open(key);
  if (spkiOf(signer.publicKey).toString('hex') !== publicKey) throw new Error('another key has its name');
}
