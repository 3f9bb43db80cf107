import { isDeepStrictEqual } from 'node:util';
import { readCertificates } from '../../pki/certificate.js';
import { type AuthorityRecord, generationsOf } from '../record.js';
import { MAX_FORMER_ROOTS } from '../transitions.js';

// Two histories can reach one epoch, so the number alone says nothing. But each epoch adds one entry to the record's
// history, with its time to the millisecond, and every release writes those. Two versions are on one line only if
// they agree on every entry that both still have.

/** What the store's record is to the one that a replica holds. A descendant may be the same version. */
export type Relation = 'descendant' | 'ancestor' | 'fork';

export function relate(held: AuthorityRecord, stored: AuthorityRecord): Relation {
  if (leadsTo(held, stored)) return 'descendant';
  return leadsTo(stored, held) ? 'ancestor' : 'fork';
}

function leadsTo(earlier: AuthorityRecord, later: AuthorityRecord): boolean {
  const gap = later.epoch - earlier.epoch;
  if (gap < 0 || earlier.trustDomain !== later.trustDomain) return false;
  if (!earlier.distrusted.every((caId) => later.distrusted.includes(caId))) return false;
  const shared = later.history.slice(0, Math.max(0, later.history.length - gap));
  const overlap = Math.min(shared.length, earlier.history.length);
  if (overlap > 0 && !isDeepStrictEqual(shared.slice(-overlap), earlier.history.slice(-overlap))) return false;
  if (gap === 0) return isDeepStrictEqual(rootsAndSigners(earlier), rootsAndSigners(later));
  // A later record still names the root that signed, unless an emergency or many rotations have made it forget.
  const mayHaveForgotten = overlap > 0 && (gap > MAX_FORMER_ROOTS || hadEmergency(earlier, later));
  return mayHaveForgotten || earlier.current.anchors.some((caId) => rootIdsIn(later).includes(caId));
}

/** What cannot change within an epoch. The waits can, and a restore may move the keys. */
function rootsAndSigners(record: AuthorityRecord): unknown {
  const generations = generationsOf(record).map(({ roots, anchors, held }) => ({
    roots: roots.map(({ pem }) => pem),
    anchors,
    chain: held?.chain,
  }));
  return { phase: record.phase, generations };
}

function rootIdsIn(record: AuthorityRecord): string[] {
  const roots = [
    ...generationsOf(record).flatMap(({ roots }) => roots),
    ...record.formerRoots.flatMap(readCertificates),
  ];
  return [...roots.map(({ caId }) => caId), ...record.distrusted];
}

function hadEmergency(earlier: AuthorityRecord, later: AuthorityRecord): boolean {
  const gap = later.epoch - earlier.epoch;
  return gap > 0 && later.history.slice(-gap).some(({ event }) => event === 'emergency');
}

/**
 * `later`, waiting for every leaf that was issued from `earlier`. It is `later` itself unless the store was rolled
 * back, in which case either may have a horizon that the other never saw.
 */
export function covering(later: AuthorityRecord, earlier: AuthorityRecord): AuthorityRecord {
  // An emergency lowers the horizon on purpose.
  if (hadEmergency(earlier, later)) return later;
  const horizon = Math.max(later.horizon, earlier.horizon);
  const samePhase = later.phaseEpoch === earlier.phaseEpoch;
  const owed = later.phase === 'stable' ? 0 : samePhase ? earlier.waitUntil : earlier.horizon;
  const waitUntil = Math.max(later.waitUntil, owed);
  return horizon === later.horizon && waitUntil === later.waitUntil ? later : { ...later, horizon, waitUntil };
}
