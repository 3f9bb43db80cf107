import type { Ledger, LedgerEntry } from '../../store/ledger.js';
import type { CaContext } from '../context.js';
import { reportLoss } from './incidents.js';

/** Gives a function, to call often, that reports a loss if the newest entry of the time before has gone. */
export function ledgerWatcher(
  ledger: Ledger,
  { clock, problems }: Pick<CaContext, 'clock' | 'problems'>,
): () => Promise<void> {
  let newest: LedgerEntry | undefined;
  return async () => {
    const before = newest;
    const [latest] = await ledger.find({ limit: 1 });
    const gone =
      before &&
      before.serial !== latest?.serial &&
      (await ledger.find({ serial: before.serial, limit: 1 })).length === 0;
    newest = latest;
    // One that has expired may have been pruned.
    if (gone && before.notAfter > clock()) {
      reportLoss(
        problems,
        'ledger',
        `the ledger has been emptied or rolled back: certificate ${before.serial} is no longer in it`,
      );
    }
  };
}
