import { expect, test } from 'vitest';
import { joinTokens } from '../../src/enrolment/join-tokens.js';
import { parseJoinToken } from '../../src/protocol/join-token.js';
import { HOUR } from '../../src/runtime/time.js';
import { API, WEB } from '../support/castellan.js';
import { openTestCa } from '../support/pipeline.js';

test('each key spends one use, however often it retries', async () => {
  const { ask, joinToken, outcome } = await openTestCa();
  const token = await joinToken(WEB, 2);
  const { key } = await ask({ token });
  expect(await outcome({ token, key })).toBe('issued');
  expect(await outcome({ token })).toBe('issued');
  expect(await outcome({ token })).toBe('unauthenticated token_spent');
  expect(await outcome({ token, key })).toBe('issued');
});

test('a request that policy refuses spends nothing', async () => {
  const { joinToken, outcome } = await openTestCa();
  const token = await joinToken(WEB);
  expect(await outcome({ token, impersonate: API })).toBe('denied impersonation_denied');
  expect(await outcome({ token })).toBe('issued');
});

test("forged, damaged, revoked, expired and another CA's tokens are refused", async () => {
  const { core, joinToken, outcome, clock } = await openTestCa();
  const [token, revoked] = [await joinToken(WEB), await joinToken(WEB)];
  await joinTokens(core.store).update(parseJoinToken(revoked).name, (stored) => ({ ...stored, revoked: true }));
  expect(await outcome({ token: token.replace(parseJoinToken(token).secret, 'A'.repeat(43)) })).toBe(
    'unauthenticated token_unknown',
  );
  expect(await outcome({ token: await (await openTestCa()).joinToken(WEB) })).toBe('unauthenticated token_unknown');
  expect(await outcome({ token: token.slice(0, -1) })).toBe('unauthenticated token_malformed');
  expect(await outcome({ token: revoked })).toBe('unauthenticated token_revoked');
  clock.advance(HOUR);
  expect(await outcome({ token })).toBe('unauthenticated token_expired');
});
