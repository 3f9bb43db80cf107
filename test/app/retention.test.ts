import { expect, test } from 'vitest';
import { prune } from '../../src/app/upkeep.js';
import { createJoinToken, joinTokens } from '../../src/enrolment/join-tokens.js';
import { DAY } from '../../src/runtime/time.js';
import { WEB } from '../support/castellan.js';
import { openTestCore } from '../support/embedded.js';
import { ledgerEntry } from '../support/ledger-contract.js';

test('ledger entries and join tokens go once they have been expired for the retention, and no sooner', async () => {
  const now = Date.now();
  const core = await openTestCore({ ledger: { retention: '7d' } }, { clock: () => now });
  const [old, recent, valid] = [now - 7 * DAY - 1, now - 7 * DAY, now + DAY];
  const expiries = [...Array(1200).fill(old), recent, valid];
  await core.ledger.append(expiries.map((notAfter, n) => ledgerEntry(n, { issuedAt: now - 30 * DAY, notAfter })));
  for (const expiresAt of [old, recent, valid]) {
    await createJoinToken(core.store, { id: WEB, pins: [], createdAt: 0, expiresAt, uses: 1 });
  }

  await prune(core, now);
  expect((await core.ledger.find({ limit: 10 })).map(({ notAfter }) => notAfter)).toEqual([valid, recent]);
  expect((await joinTokens(core.store).list()).map(({ value }) => value.expiresAt).sort()).toEqual([recent, valid]);
});
