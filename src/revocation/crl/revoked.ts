import { type Clock, MINUTE, SECOND } from '../../runtime/time.js';
import type { Ledger } from '../../store/ledger.js';
import type { Store } from '../../store/store.js';
import { listRevocations } from '../revocations.js';
import { MAX_ENTRIES, type Revoked } from './own.js';

/** Long enough for every replica to have heard of a revocation, and stopped issuing. */
const SETTLE = 5 * SECOND;
const RECHECK = 10 * MINUTE;

/** Gives the unexpired certificates that `castellan revoke` covers. Searching the ledger is slow, so it is done rarely. */
export function revokedCertificates(store: Store, ledger: Ledger, clock: Clock): () => Promise<readonly Revoked[]> {
  let known: { basis: string; until: number; revoked: Revoked[] } | undefined;

  return async () => {
    const revocations = await listRevocations(store);
    const basis = JSON.stringify(revocations);
    const now = clock();
    if (known?.basis === basis && now < known.until) return known.revoked;

    // Every replica must find the same certificates, or each would sign over the other's list at every turn.
    const validAt = now - (now % RECHECK);
    const found = new Map<string, Revoked>();
    for (const { target, lineage, revokedAt } of revocations) {
      const query = { ...(lineage ? { lineage } : { id: target }), validAt, limit: MAX_ENTRIES + 1 };
      for (const { serial, issuerKeyId } of await ledger.find(query))
        found.set(serial, { serial, issuerKeyId, at: revokedAt });
    }
    known = {
      basis,
      until: Math.min(validAt + RECHECK, known?.basis === basis ? Infinity : now + SETTLE),
      revoked: [...found.values()],
    };
    return known.revoked;
  };
}
