import { z } from 'zod';
import type { AuthorityRecord } from '../../ca/record.js';
import { nextTurn } from '../../runtime/slices.js';
import { type Clock, MINUTE } from '../../runtime/time.js';
import type { Ledger } from '../../store/ledger.js';
import { recordsOf } from '../../store/records.js';
import type { Store } from '../../store/store.js';
import { storedCrls } from './stored.js';

// When CRLs are turned on in a running mesh, leaves may be out whose issuer is gone: a delegated one that was only in
// memory, or an earlier intermediate. It will never have a CRL, so the first CRL of any other CA would cut those off.

/** Gives the time until which such leaves are valid, given the key identifiers of the CAs that do have a CRL. */
export type EarlierLeaves = (keyIds: ReadonlySet<string>) => number;

export async function earlierLeavesIn(ledger: Ledger, clock: Clock): Promise<EarlierLeaves> {
  const lastExpiry = new Map<string, number>();
  for await (const batch of ledger.unexpired(clock())) {
    for (const { issuerKeyId, notAfter } of batch) lastExpiry.set(issuerKeyId, notAfter);
    await nextTurn();
  }
  return (keyIds) => Math.max(0, ...[...lastExpiry].map(([keyId, notAfter]) => (keyIds.has(keyId) ? 0 : notAfter)));
}

/**
 * With no ledger, any leaf from before the first CRL may be one, so the horizon of that moment is stored. Call it before
 * a CRL is stored.
 */
export async function earlierLeavesByHorizon(
  store: Store,
  clock: Clock,
  record: AuthorityRecord,
): Promise<EarlierLeaves> {
  const isNew = record.history.some(({ event, at }) => event === 'created' && clock() - at < MINUTE);
  const until = isNew || (await storedCrls(store).list()).length > 0 ? 0 : record.horizon;
  const starts = recordsOf(store, 'crl-start', z.strictObject({ until: z.number() }));
  const start = until > clock() ? await starts.update('all', (found) => found ?? { until }) : await starts.get('all');
  return () => start?.value.until ?? 0;
}
