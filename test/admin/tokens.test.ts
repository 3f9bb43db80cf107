import { expect, test } from 'vitest';
import { previewEmergency, rotateInEmergency } from '../../src/admin/rotation.js';
import { createToken, listTokens, revokeToken } from '../../src/admin/tokens.js';
import { explain, UsageError } from '../../src/runtime/errors.js';
import { API } from '../support/castellan.js';
import { openTestCore } from '../support/embedded.js';

test('revoking a token that is mistyped or unknown fails, and does not echo it', async () => {
  const core = await openTestCore();
  const mistyped = await revokeToken(core, 'cjt1.secret').catch((error) => error);
  expect([mistyped, explain(mistyped)]).toEqual([expect.any(UsageError), expect.not.stringContaining('secret')]);
  await expect(revokeToken(core, '0'.repeat(16))).rejects.toThrow(new Error('there is no join token 0000000000000000'));
});

test('a token from before an emergency rotation is listed as revoked', async () => {
  const core = await openTestCore();
  await createToken(core, { id: API });
  await rotateInEmergency(core, { ...(await previewEmergency(core, { keepNew: false })), keepNew: false });
  await createToken(core, { id: API });
  expect(await listTokens(core)).toMatchObject([{ state: 'revoked' }, { state: 'open' }]);
});

test('making a token notes that it set the CA up, and that no verifier would take it', async () => {
  const core = await openTestCore({ verifiers: [{ type: 'client-certificate' }] });
  const notes = async () => (await createToken(core, { id: API })).notes;
  expect(await notes()).toEqual([
    expect.stringContaining('no join-token verifier'),
    expect.stringContaining('was empty'),
  ]);
  expect(await notes()).toHaveLength(1);
});
