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
  let revokedTokens = 0;

  /** Any token that is still in date may have been spent or revoked since. */
  function cautious(record: RawRecord): RawRecord {
    if (record.kind !== JOIN_TOKEN_KIND) return record;
    const token = joinTokenCodec.decode(record.name, record.value);
    if (token.revoked || token.expiresAt <= timing.now) return record;
    revokedTokens++;
    return { ...record, value: joinTokenCodec.encode({ ...token, revoked: true }) };
  }

  async function* records(): AsyncGenerator<RawRecord> {
    // Keys may have been made under the next names since, and perhaps stolen. A new prefix keeps clear of them.
    for await (const record of snapshot.records()) if (record.kind !== KEY_NAMES_KIND) yield cautious(record);
  }

  // A token that cannot be read stops the restore before it has written anything. Kinds come in order.
  for await (const { kind, name, value } of snapshot.records()) {
    if (kind > JOIN_TOKEN_KIND) break;
    if (kind === JOIN_TOKEN_KIND) joinTokenCodec.decode(name, value);
  }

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
