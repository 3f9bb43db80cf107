import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import type { KeyType } from '../../pki/signer.js';
import { type Records, recordsOf } from '../../store/records.js';
import type { CaContext } from '../context.js';
import type { Generation, KeyReference } from '../record.js';
import { keyName } from './key-names.js';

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

export const PENDING_KEYS_KIND = 'pending-keys';
const NAME = 'intermediate';
const NONE: Pending = { sequence: 1, keys: [] };
const records = ({ store }: CaContext): Records<Pending> => recordsOf(store, PENDING_KEYS_KIND, pending);

/** The key to have certified: the same one each time, until it has been installed or `fresh` asks for another. */
export async function pendingKey(
  context: CaContext,
  { key, keyType }: KeyChoice,
  fresh = false,
): Promise<KeyReference> {
  if (key) return context.keys.provide(key, keyType, key);

  const { value } = await records(context).update(NAME, (state = NONE) =>
    fresh ? { ...state, sequence: state.sequence + 1 } : state,
  );
  const name = await keyName(context.store, `intermediate-${value.sequence}-${keyType.toLowerCase()}`);
  const made = await context.keys.provide(name, keyType);
  await records(context).update(NAME, (state = NONE) =>
    state.keys.some((listed) => isDeepStrictEqual(listed, made)) ? state : { ...state, keys: [made, ...state.keys] },
  );
  return made;
}

/** Every key that a signed intermediate may be for. One that is in use may be certified again. */
export async function candidateKeys(
  context: CaContext,
  choice: KeyChoice,
  inUse: readonly Generation[],
): Promise<KeyReference[]> {
  return [
    ...(choice.key ? [await pendingKey(context, choice)] : []),
    ...((await records(context).get(NAME))?.value.keys ?? []),
    ...inUse.flatMap(({ mode, held }) => (mode === 'intermediate' && held ? [held.key] : [])),
  ];
}

/** `key` has been installed, so the next CSR is for a new one. */
export async function settleKey(context: CaContext, key: KeyReference): Promise<void> {
  await records(context).update(NAME, (state = NONE) => {
    const keys = state.keys.filter((listed) => !isDeepStrictEqual(listed, key));
    return keys.length === state.keys.length ? state : { sequence: state.sequence + 1, keys };
  });
}
