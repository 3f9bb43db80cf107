import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import type { KeyType } from '../../pki/signer.js';
import { type Records, recordsOf } from '../../store/records.js';
import type { Estate } from '../context.js';
import type { Generation, KeyReference } from '../record.js';
import { keyName } from './keyring.js';

// The keys that `intermediate csr` has made, while their CSRs are away being signed.

/** From the settings. */
export interface KeyChoice {
  readonly keyType: KeyType;
  /** An existing key in the key store. */
  readonly key?: string;
}

const pending = z.strictObject({
  /** Names the next key. */
  sequence: z.number(),
  keys: z.array(z.strictObject({ store: z.string(), reference: z.string() })),
});
type Pending = z.output<typeof pending>;

const NAME = 'intermediate';
const NONE: Pending = { sequence: 1, keys: [] };
const records = ({ store }: Estate): Records<Pending> => recordsOf(store, 'pending-keys', pending);

/** The key to have certified: the same one each time, until it has been installed or `fresh` asks for another. */
export async function pendingKey(estate: Estate, { key, keyType }: KeyChoice, fresh = false): Promise<KeyReference> {
  if (key) return estate.keys.provide(key, keyType, key);

  const { value } = await records(estate).update(NAME, (state = NONE) =>
    fresh ? { ...state, sequence: state.sequence + 1 } : state,
  );
  const name = await keyName(estate.store, `intermediate-${value.sequence}-${keyType.toLowerCase()}`);
  const made = await estate.keys.provide(name, keyType);
  await records(estate).update(NAME, (state = NONE) =>
    state.keys.some((listed) => isDeepStrictEqual(listed, made)) ? state : { ...state, keys: [made, ...state.keys] },
  );
  return made;
}

/** Every key that a signed intermediate may be for. One that is in use may be certified again. */
export async function candidateKeys(
  estate: Estate,
  choice: KeyChoice,
  inUse: readonly Generation[],
): Promise<KeyReference[]> {
  return [
    ...(choice.key ? [await pendingKey(estate, choice)] : []),
    ...((await records(estate).get(NAME))?.value.keys ?? []),
    ...inUse.flatMap(({ mode, held }) => (mode === 'intermediate' && held ? [held.key] : [])),
  ];
}

/** `key` has been installed, so the next CSR is for a new one. */
export async function settleKey(estate: Estate, key: KeyReference): Promise<void> {
  await records(estate).update(NAME, (state = NONE) => {
    const keys = state.keys.filter((listed) => !isDeepStrictEqual(listed, key));
    return keys.length === state.keys.length ? state : { sequence: state.sequence + 1, keys };
  });
}
