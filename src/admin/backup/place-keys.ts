import { createHash } from 'node:crypto';
import type { Keyring } from '../../ca/keys/keyring.js';
import type { KeyReference } from '../../ca/record.js';
import { readPrivateKey, type Signer, spkiOf } from '../../pki/signer.js';
import { UsageError } from '../../runtime/errors.js';
import { sameKey } from './key-references.js';
import type { CarriedKey } from './snapshot.js';

/** Brings the keys in, and gives a function from a key's old reference to its new one. */
export type Placement = () => Promise<(key: KeyReference) => KeyReference>;

/** Works out how `keys` will reach each key, and throws if it cannot. It writes nothing until the result is called. */
export async function planKeys(keys: Keyring, carried: readonly CarriedKey[]): Promise<Placement> {
  const moves: { from: KeyReference; move(): Promise<KeyReference> }[] = [];
  for (const key of carried) {
    const { reference, store, publicKey, privateKey } = key;
    const keystore = privateKey === undefined ? undefined : await keys.preferred();
    const bringIn = keystore?.import?.bind(keystore);
    if (!keystore || !bringIn || privateKey === undefined) {
      await prove(keys.open(key), publicKey).catch((cause: unknown) => {
        const message = keystore
          ? `a ${keystore.type} key store cannot take in key ${reference}; use the file key store, and move on by a rotation`
          : `key ${reference} cannot leave its ${store} key store, and this configuration does not reach it there`;
        throw new UsageError(message, { cause });
      });
      continue;
    }
    // That `previousKeystore` has it is not enough: by default that is a directory which only this machine has.
    const isThere = (): Promise<boolean> =>
      prove(keystore.open(reference), publicKey).then(
        () => true,
        () => false,
      );
    if (store === keystore.type && (await isThere())) continue;
    // Named after the key itself, so that a second attempt finds the first one's and no other key has the name.
    const name = `castellan-moved-${createHash('sha256').update(publicKey).digest('hex').slice(0, 16)}`;
    moves.push({
      from: key,
      async move() {
        const moved = { store: keystore.type, reference: await bringIn(name, readPrivateKey(privateKey)) };
        await prove(keys.open(moved), publicKey);
        return moved;
      },
    });
  }

  return async () => {
    const done: { from: KeyReference; to: KeyReference }[] = [];
    for (const { from, move } of moves) done.push({ from, to: await move() });
    return (key) => done.find(({ from }) => sameKey(from, key))?.to ?? key;
  };
}

async function prove(opening: Promise<Signer>, publicKey: string): Promise<void> {
  const signer = await opening;
  if (spkiOf(signer.publicKey).toString('hex') !== publicKey) throw new Error('another key has its name');
}
