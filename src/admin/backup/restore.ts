import { KEY_NAMES_KIND } from '../../ca/keys/keyring.js';
import { AUTHORITY_NAME, type AuthorityRecord, authorityCodec, type Generation } from '../../ca/record.js';
import { endOfWait, type Timing } from '../../ca/transitions.js';
import { JOIN_TOKEN_KIND, joinTokenCodec } from '../../enrolment/join-tokens.js';
import type { Backup } from './backup-file.js';
import type { RawRecord, Snapshot, StoredCa } from './snapshot.js';
import { type Counts, digestOf, transfer } from './transfer.js';

export interface Restored extends Counts {
  readonly revokedTokens: number;
}

/**
 * The CA went on after the backup was taken, and we cannot know what it did. Whatever can be made safe against the
 * worst case is made so here. Gives undefined if this backup has been restored already.
 */
export async function restore(target: StoredCa, { snapshot, ledger }: Backup): Promise<Restored | undefined> {
  const timing = target.timing();
  let revokedTokens = 0;

  /** Any token that is still in date may have been spent or revoked since. */
  function cautious(record: RawRecord): RawRecord {
    if (record.kind !== JOIN_TOKEN_KIND) return record;
    const token = joinTokenCodec.decode(record.name, record.value);
    if (token.revoked || token.expiresAt <= timing.now) return record;
    revokedTokens++;
    return { ...record, value: joinTokenCodec.encode({ ...token, revoked: true }) };
  }

  // Keys may have been made under the next names since, and perhaps stolen. A new prefix keeps clear of them.
  const records = snapshot.records.filter(({ kind }) => kind !== KEY_NAMES_KIND).map(cautious);
  const authority = authorityCodec.encode(withLongestWaits(snapshot, target.maxTtl, timing));
  const counts = await transfer(target, {
    origin: `backup ${snapshot.takenAt} ${digestOf(snapshot)}`,
    snapshot: { ...snapshot, authority, records },
    ledger,
  });
  return counts && { ...counts, revokedTokens };
}

/** The record as it would be if leaves of the longest lifetime had been issued until this moment. */
function withLongestWaits(snapshot: Snapshot, maxTtl: number, timing: Timing): AuthorityRecord {
  const stored = authorityCodec.decode(AUTHORITY_NAME, snapshot.authority);
  const record = { ...stored, horizon: Math.max(stored.horizon, timing.now + Math.max(maxTtl, snapshot.maxTtl)) };
  const end = endOfWait(record, timing);
  // A root that was still spreading may have been withdrawn since, so its wait starts again as well.
  const respread = (generation: Generation): Generation => ({
    ...generation,
    roots: generation.roots.map((root) => (root.trustedFrom > snapshot.takenAt ? { ...root, trustedFrom: end } : root)),
  });
  return {
    ...record,
    current: respread(record.current),
    other: record.other && respread(record.other),
    waitUntil: record.phase === 'stable' ? record.waitUntil : end,
  };
}
