import type { CrlEntry } from '../../pki/crl.js';
import { nextTurn, sortInSlices } from '../../runtime/slices.js';
import { type Clock, MINUTE, SECOND } from '../../runtime/time.js';
import type { Ledger } from '../../store/ledger.js';
import type { Store } from '../../store/store.js';
import { listRevocations, type Revocation, revocationsVersion } from '../revocations.js';

/** In all our CRLs together. That is about 400 KiB of PEM, and a ConfigMap holds 1 MiB. */
export const MAX_ENTRIES = 7500;

/** Long enough for every replica to have heard of a revocation, and stopped issuing. */
const SETTLE = 5 * SECOND;
const RECHECK = 10 * MINUTE;

export interface RevokedCertificate extends CrlEntry {
  readonly issuerKeyId: string;
  readonly notAfter: number;
}

export interface Revoked {
  /** At most `MAX_ENTRIES`. */
  readonly certificates: readonly RevokedCertificate[];
  /** How many more there are. */
  readonly omitted: number;
}

/** Gives the unexpired certificates that `castellan revoke` covers. Searching the ledger is slow, so it is done rarely. */
export function revokedCertificates(store: Store, ledger: Ledger, clock: Clock): () => Promise<Revoked> {
  let known: { basis?: string; until: number; revoked: Revoked } | undefined;

  return async () => {
    const basis = await revocationsVersion(store);
    const now = clock();
    if (known && known.basis === basis && now < known.until) return known.revoked;

    // Every replica must find the same certificates, or each would sign over the other's CRL at every turn.
    const validAt = now - (now % RECHECK);
    const until = Math.min(validAt + RECHECK, known && known.basis === basis ? Infinity : now + SETTLE);
    known = { basis, until, revoked: await search(ledger, await listRevocations(store), validAt) };
    return known.revoked;
  };
}

/** One pass for all the revocations. Requests are let in after each batch. */
async function search(ledger: Ledger, revocations: readonly Revocation[], validAt: number): Promise<Revoked> {
  const times = new Map(revocations.map(({ target, lineage, revokedAt }) => [lineage ?? target, revokedAt]));
  let kept: RevokedCertificate[] = [];
  let total = 0;
  for await (const batch of times.size > 0 ? ledger.unexpired(validAt) : []) {
    for (const { serial, id, lineage, issuerKeyId, notAfter } of batch) {
      const at = times.get(lineage) ?? times.get(id);
      if (at === undefined) continue;
      kept.push({ serial, at, issuerKeyId, notAfter });
      total++;
    }
    if (kept.length > MAX_ENTRIES) kept = await withinLimit(kept);
    await nextTurn();
  }
  return { certificates: kept, omitted: total - kept.length };
}

const lastToExpire = (a: RevokedCertificate, b: RevokedCertificate): number =>
  b.notAfter - a.notAfter || (a.serial < b.serial ? 1 : -1);

/**
 * Half the room goes to the newest revocations, so that one made now always takes effect, and the rest to what expires
 * last. Both orders are total, so the result does not depend on the batches, and every replica has the same.
 */
async function withinLimit(certificates: readonly RevokedCertificate[]): Promise<RevokedCertificate[]> {
  const half = MAX_ENTRIES / 2;
  const newest = await sortInSlices(certificates, (a, b) => b.at - a.at || lastToExpire(a, b));
  const others = await sortInSlices(newest.slice(half), lastToExpire);
  return [...newest.slice(0, half), ...others.slice(0, half)];
}
