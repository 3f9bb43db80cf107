import { pruneJoinTokens } from '../enrolment/join-tokens.js';
import { pruneSigners } from '../enrolment/signers.js';
import { NeedsOperator } from '../runtime/errors.js';
import { nextTurn } from '../runtime/slices.js';
import type { Core } from './core.js';

const PRUNE_BATCH = 500;
const MAX_BATCHES = 200;

/** What `castellan rotate` does, in the server. */
export async function rotateIfDue({ rotation, log }: Core): Promise<void> {
  const { took, record, missingRoots } = await rotation.step();
  if (took) log.info({ step: took, phase: record.phase }, 'took a rotation step');
  const { alarm } = await rotation.plan(record);
  if (alarm) throw new NeedsOperator(alarm);
  if (missingRoots)
    throw new Error(`the switch waits until every cluster has the new root: ${missingRoots.join('; ')}`);
}

/** Deletes ledger entries, join tokens and signers that expired longer ago than the retention, a little at a time. */
export async function prune({ config, store, ledger }: Core, now: number): Promise<void> {
  const before = now - config.ledger.retention;
  await pruneJoinTokens(store, before);
  await pruneSigners(store, before);
  for (let batch = 0; batch < MAX_BATCHES && (await ledger?.prune(before, PRUNE_BATCH)) === PRUNE_BATCH; batch++) {
    await nextTurn();
  }
}
