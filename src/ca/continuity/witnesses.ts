import { OUTBOX_KIND } from '../../audit/outbox.js';
import { formatTime } from '../../runtime/time.js';
import { isBookkeeping } from '../../store/bookkeeping.js';
import { TRANSFER_NAME, transferMarks } from '../../store/transfer-mark.js';
import type { CaContext } from '../context.js';
import { SHARED_ISSUERS_KIND } from '../issuers/delegated-issuer.js';
import { KEY_NAMES_KIND, parseKeyName, readKeyPrefix } from '../keys/key-names.js';
import { PENDING_KEYS_KIND } from '../keys/pending-keys.js';
import { AUTHORITY_KIND, type AuthorityRecord } from '../record.js';
import { SHARING_SIGNS_KIND } from '../rotation/sharing-signs.js';
import { readMarker } from './marker.js';

/** How the first record would come to be: with a root of our making, a key that was brought in, or supplied material. */
export type Origin = 'created' | 'installed' | 'supplied';

type Searched = Pick<CaContext, 'store' | 'ledger' | 'keys' | 'meshWitness'>;

const MAX_NAMED_KEYS = 3;
/** At every start and every run of the rotation job. To list a KMS is to describe each key in the region. */
export const CHEAP_TO_LIST = ['file', 'kubernetes'];

/** The signs that a store with no CA record has had one, or that a CA is on its way into it. */
export async function witnessesOfEarlierCa(context: Searched, origin: Origin): Promise<string[]> {
  const { store, ledger, meshWitness } = context;
  const marker = await readMarker(store);
  // A transfer's mark stays when it has finished, and starting over takes it away.
  const transfer = marker !== 'in-use' && (await transferMarks(store).get(TRANSFER_NAME));
  if (transfer) return ['a restore or a migration into this store has not finished (run the same command again)'];
  if (marker === 'start-over') return [];
  const expected = [
    AUTHORITY_KIND,
    KEY_NAMES_KIND,
    ...(origin === 'created' ? [] : [PENDING_KEYS_KIND, OUTBOX_KIND, SHARING_SIGNS_KIND]),
    ...(origin === 'supplied' ? [SHARED_ISSUERS_KIND] : []),
  ];
  const kinds = (await store.kinds()).filter((kind) => !isBookkeeping(kind) && !expected.includes(kind));
  const [entry] = (await ledger?.find({ limit: 1 })) ?? [];
  const keys = origin === 'supplied' ? [] : await strayKeys(context, origin);
  return [
    marker && 'the store is marked as in use by a CA',
    kinds.length > 0 && `the store holds other records (${kinds.join(', ')})`,
    entry && `the ledger has certificates, the last issued at ${formatTime(entry.issuedAt)}`,
    keys.length > 0 && `the key store holds ${keys.slice(0, MAX_NAMED_KEYS).join(', ')}`,
    // Material that a person supplies may well be istiod's, as in a takeover.
    await meshWitness?.(origin !== 'created'),
  ].flatMap((witness) => witness || []);
}

/** The keys that this set-up did not make: not in an attempt that crashed, and not in a replica that is racing us. */
async function strayKeys({ store, keys }: Searched, origin: Origin): Promise<string[]> {
  const names = await keys.list();
  // Read after the names, since a prefix is stored before any key is made under it.
  const prefix = await readKeyPrefix(store);
  return names.filter((name) => {
    const key = parseKeyName(name);
    return key && !(key.prefix === prefix && (origin === 'installed' || key.suffix === '1'));
  });
}

/** The signs that `record` is an old copy, for a process that holds no later one to compare it with. */
export async function witnessesOfLaterRecord(
  { store, ledger, keys }: Searched,
  record: AuthorityRecord,
): Promise<string[]> {
  const [entry] = (await ledger?.find({ limit: 1 })) ?? [];
  // What was issued before the record last changed may be from a CA that was given up on purpose.
  const laterEntry = entry && entry.epoch > record.epoch && entry.issuedAt >= (record.history.at(-1)?.at ?? 0);
  const prefix = await readKeyPrefix(store);
  const laterKey = (await keys.list(CHEAP_TO_LIST).catch(() => [])).find((name) => {
    const key = parseKeyName(name);
    const [, generation, emergency] = (key && key.prefix === prefix && /^(\d+)(-emergency)?$/.exec(key.suffix)) || [];
    // A planned start that crashed leaves the next key behind, and does no harm.
    return Number(generation) > record.generations + (emergency ? 0 : 1);
  });
  return [
    laterEntry && `the ledger has a certificate from epoch ${entry.epoch}`,
    laterKey && `the key store holds ${laterKey}, from a later rotation`,
  ].flatMap((witness) => witness || []);
}
