import { isDeepStrictEqual } from 'node:util';
import type { Signer } from '../../pki/signer.js';
import { explain } from '../../runtime/errors.js';
import { MINUTE } from '../../runtime/time.js';
import { type CaContext, openHeldKey } from '../context.js';
import { type AuthorityRecord, type Generation, generationsOf } from '../record.js';
import { updateRecord } from './following.js';
import { reportLoss } from './incidents.js';

type Held = NonNullable<Generation['held']>;

/** A KMS bills each call, and its key could not be written back in any case. */
const REMOTE_INTERVAL = MINUTE;

/**
 * Gives a function, to call often, that counts the record's keys, and throws unless each is still in its key store.
 * A key that this process has read before is written back.
 */
export function keyKeeper(context: CaContext, record: () => AuthorityRecord): () => Promise<number> {
  const { keys, problems, steadyClock } = context;
  let seen = new Map<string, { signer: Signer; at: number; failure?: unknown }>();

  async function keep(held: Held): Promise<void> {
    const before = seen.get(held.chain);
    if (before && !before.signer.privateKey && steadyClock() < before.at + REMOTE_INTERVAL) {
      if (before.failure) throw before.failure;
      return;
    }
    try {
      seen.set(held.chain, { signer: await openHeldKey(context, held), at: steadyClock() });
    } catch (cause) {
      // A key is destroyed only after the record has dropped it, so one that is listed even now was lost.
      const listed = generationsOf(await updateRecord(context, (record) => record));
      if (!listed.some((generation) => isDeepStrictEqual(generation.held?.key, held.key))) return;
      if (before) seen.set(held.chain, { ...before, at: steadyClock(), failure: cause });
      const privateKey = before?.signer.privateKey;
      if (!privateKey || !(await keys.putBack(held.key, privateKey))) throw cause;
      reportLoss(problems, 'key', `key ${held.key.reference} has been written back, after this: ${explain(cause)}`);
    }
  }

  return async () => {
    const inUse = generationsOf(record()).flatMap(({ held }) => held ?? []);
    seen = new Map([...seen].filter(([chain]) => inUse.some((held) => held.chain === chain)));
    await Promise.all(inUse.map(keep));
    return inUse.length;
  };
}
