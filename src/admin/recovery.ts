import { setTimeout as sleep } from 'node:timers/promises';
import { type CaContext, readRecord } from '../ca/context.js';
import { ensureRecord, requireRecord } from '../ca/continuity/creation.js';
import { updateRecord } from '../ca/continuity/following.js';
import { setMarker } from '../ca/continuity/marker.js';
import { changeKeyPrefix } from '../ca/keys/key-names.js';
import { AUTHORITY_NAME, type AuthorityRecord, authorityRecords, generationsOf, rootsOf } from '../ca/record.js';
import { resume, withLongestWaits } from '../ca/transitions.js';
import { NeedsOperator } from '../runtime/errors.js';
import { SECOND } from '../runtime/time.js';
import { TRANSFER_NAME, transferMarks } from '../store/transfer-mark.js';
import { audited } from './audited.js';
import { summarise } from './certificate-summary.js';

// What a person can decide where the CA will not decide alone.

const WRITE_BACK_TIME = 10 * SECOND;
const POLL = SECOND / 10;

function describe(record: AuthorityRecord) {
  return { epoch: record.epoch, phase: record.phase, roots: rootsOf(...generationsOf(record)).map(summarise) };
}

const forAudit = ({ epoch, roots }: ReturnType<typeof describe>) => ({
  epoch,
  roots: roots.map(({ sha256 }) => sha256),
});

/** Sets the CA up, even with `authority.create: false`. It stops at a witness of an earlier one, as a start does. */
export function initCa(context: CaContext) {
  async function init() {
    const created = !(await readRecord(context));
    return { created, ...describe(await ensureRecord({ ...context, mayCreate: true })) };
  }
  return audited(context, { command: 'init' }, init, (result) => result.created && forAudit(result));
}

/** Gives up a CA whose record is lost, so that the next may be set up despite its witnesses. Nothing is deleted. */
export async function startOver(context: CaContext): Promise<void> {
  const { store } = context;
  if (await readRecord(context)) {
    throw new NeedsOperator(
      'the store holds a CA; to replace its root use `castellan rotate start` or `rotate emergency`, and for another CA use an empty store',
    );
  }
  const transfer = await transferMarks(store).get(TRANSFER_NAME);
  if (transfer) await transferMarks(store).delete(transfer);
  await changeKeyPrefix(store);
  await audited(context, { command: 'recover', startOver: true }, () => setMarker(store, 'start-over'));
}

/** Settles which record holds: the store's, though it is an old copy or one side of a fork, or a running replica's. */
export function keepRecord(context: CaContext, keep: 'store' | 'replica', patience = WRITE_BACK_TIME) {
  const work = () => (keep === 'store' ? keepStoredRecord(context) : keepReplicasRecord(context, patience));
  return audited(context, { command: 'recover', keep }, work, forAudit);
}

/** With the caution of a restore, since nobody knows what was issued from the lost record. */
async function keepStoredRecord(context: CaContext) {
  const { store, ledger, maxTtl, timing } = context;
  await requireRecord(context);
  const [newest] = (await ledger?.find({ limit: 1 })) ?? [];
  await changeKeyPrefix(store);
  const kept = await updateRecord(context, (record) => {
    const waiting = withLongestWaits(record, record.history.at(-1)?.at ?? 0, maxTtl, timing());
    return resume(waiting, newest?.epoch ?? 0, timing());
  });
  return describe(kept);
}

/** Removes the store's record, so that a running replica writes back its own. If none does, it is put back. */
async function keepReplicasRecord(context: CaContext, patience: number) {
  const records = authorityRecords(context.store);
  const stored = await records.get(AUTHORITY_NAME);
  if (stored && !(await records.delete(stored))) {
    throw new NeedsOperator(
      "something is writing the store's record; stop the replicas that agree with it, and try again",
    );
  }
  for (let waited = 0; waited < patience; waited += POLL) {
    await sleep(POLL);
    const written = await readRecord(context);
    if (written) return describe(written);
  }
  if (stored) await records.put(AUTHORITY_NAME, stored.value);
  throw new NeedsOperator('no running replica wrote its record back, so the store is as it was');
}
