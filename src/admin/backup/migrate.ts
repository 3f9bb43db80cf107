import { AUTHORITY_NAME, authorityCodec } from '../../ca/record.js';
import { NeedsOperator } from '../../runtime/errors.js';
import type { LedgerEntry } from '../../store/ledger.js';
import { TRANSFER_NAME, transferMarks } from '../../store/transfer-mark.js';
import { type StoredCa, takeSnapshot } from './snapshot.js';
import { type Counts, missingFrom, transfer } from './transfer.js';

/** Copies a stopped CA exactly, and changes nothing at `source`. Gives undefined if that has been done already. */
export async function migrate(source: StoredCa, target: StoredCa): Promise<Counts | undefined> {
  const snapshot = await takeSnapshot(source);
  const { digest } = snapshot;
  const newest = async (): Promise<LedgerEntry[]> => (await source.ledger?.find({ limit: 1 })) ?? [];
  /** Whether the target has the last certificate that the source issued, unless that may have been pruned. */
  async function hasNewest(validAt: number): Promise<boolean> {
    const entries = (await newest()).filter(({ notAfter }) => notAfter >= validAt);
    return !target.ledger || (await missingFrom(target.ledger, entries)).length === 0;
  }

  const counts = await transfer(target, {
    origin: `store ${authorityCodec.decode(AUTHORITY_NAME, snapshot.authority).current.anchors}`,
    snapshot,
    ledger: () => source.ledger?.scan() ?? [],
    async confirm() {
      if ((await takeSnapshot(source)).digest === digest && (await hasNewest(0))) return;
      throw new Error('the old store changed during the copy; stop every server that uses it, and run this again');
    },
  });
  if (counts) return counts;

  const mark = await transferMarks(target.store).get(TRANSFER_NAME);
  if (mark?.value.digest === digest && (await hasNewest(target.clock()))) return undefined;
  throw new NeedsOperator(
    'the old store has been used since it was migrated, and the target lacks those changes; stop the servers of both, and keep the one or migrate the other into an empty store',
  );
}
