import { changeKeyPrefix, KEY_NAMES_KIND } from '../../ca/keys/key-names.js';
import { AUTHORITY_NAME, authorityCodec } from '../../ca/record.js';
import { withLongestWaits } from '../../ca/transitions.js';
import { JOIN_TOKEN_KIND, joinTokenCodec } from '../../enrolment/join-tokens.js';
import type { Backup } from './backup-file.js';
import type { RawRecord, StoredCa } from './snapshot.js';
import { type Counts, transfer } from './transfer.js';

export interface Restored extends Counts {
  readonly revokedTokens: number;
}

/**
 * The CA went on after the backup was taken, and we cannot know what it did. Whatever can be made safe against the
 * worst case is made so here. Gives undefined if this backup has been restored already.
 */
export async function restore(target: StoredCa, { snapshot, ledger }: Backup): Promise<Restored | undefined> {
  const timing = target.timing();

  /** Any token that is still in date may have been spent or revoked since. Gives such a token, revoked. */
  function revoked({ kind, name, value }: RawRecord): RawRecord | undefined {
    if (kind !== JOIN_TOKEN_KIND) return undefined;
    const token = joinTokenCodec.decode(name, value);
    if (token.revoked || token.expiresAt <= timing.now) return undefined;
    return { kind, name, value: joinTokenCodec.encode({ ...token, revoked: true }) };
  }

  async function* records(): AsyncGenerator<RawRecord> {
    for await (const record of snapshot.records()) {
      // Keys may have been made under the next names since, and perhaps stolen. A new prefix keeps clear of them.
      if (record.kind !== KEY_NAMES_KIND) yield revoked(record) ?? record;
    }
  }

  // In a pass of its own, so that a token which cannot be read stops the restore before it has written anything.
  let revokedTokens = 0;
  for await (const record of snapshot.records()) if (revoked(record)) revokedTokens++;

  const copy = authorityCodec.decode(AUTHORITY_NAME, snapshot.authority);
  const maxTtl = Math.max(target.maxTtl, snapshot.maxTtl);
  const authority = authorityCodec.encode(withLongestWaits(copy, snapshot.takenAt, maxTtl, timing));
  const counts = await transfer(target, {
    origin: `backup ${snapshot.takenAt} ${snapshot.digest}`,
    snapshot: { ...snapshot, authority, records },
    ledger,
  });
  if (!counts) return undefined;
  // Now and not at its first use: if the store is rolled back to this state, the prefix shows which later keys are ours.
  await changeKeyPrefix(target.store);
  return { ...counts, revokedTokens };
}
