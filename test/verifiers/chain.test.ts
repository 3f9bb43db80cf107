import { expect, test, vi } from 'vitest';
import { Refusal } from '../../src/runtime/errors.js';
import { verifyCaller } from '../../src/verifiers/chain.js';

const credentials = { token: 'token', address: '127.0.0.1', header: () => undefined, certificates: () => [] };
const caller = { id: 'spiffe://td/a', principal: 'a', attributes: {} };
const refuses = (kind, reason) => ({ type: reason, verify: () => Promise.reject(new Refusal(kind, reason, reason)) });

const knows = { type: 'knows', verify: async () => caller };
const passes = { type: 'passes', verify: async () => undefined };
const expired = refuses('unauthenticated', 'expired');
const down = refuses('unavailable', 'down');

test('the first verifier to know the caller wins, and later ones never see the credential', async () => {
  const later = { type: 'later', verify: vi.fn() };
  expect(await verifyCaller([passes, expired, down, knows, later], credentials)).toEqual({
    caller,
    verifier: 'knows',
    rejected: 'down',
  });
  expect(later.verify).not.toHaveBeenCalled();
});

test.each([
  ['no verifier', [], 'credential_unknown'],
  ['two rejections', [expired, passes, refuses('denied', 'revoked')], 'expired'],
  ['an outage after a rejection', [expired, down], 'down'],
  ['an outage before a rejection', [down, expired], 'down'],
  ['a verifier that crashes', [{ type: 'crashes', verify: () => JSON.parse('') }], 'verifier_unavailable'],
])('with %s the reason is the most useful one', async (_case, verifiers, reason) => {
  await expect(verifyCaller(verifiers, credentials)).rejects.toMatchObject({ reason });
});

test('a credential over the limit reaches no verifier', async () => {
  const token = 'a'.repeat(16_385);
  await expect(verifyCaller([knows], { ...credentials, token })).rejects.toMatchObject({
    reason: 'credential_too_large',
  });
});
