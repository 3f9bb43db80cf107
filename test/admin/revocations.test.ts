import { expect, test } from 'vitest';
import { addRevocation, listRevoked } from '../../src/admin/revocations.js';
import { createToken } from '../../src/admin/tokens.js';
import { API, WEB } from '../support/castellan.js';
import { inDirectory } from '../support/crl.js';
import { scratch } from '../support/directory.js';
import { openTestCore, startEmbedded } from '../support/embedded.js';
import { makeCa } from '../support/openssl.js';

test('revoking an ID says when no certificate, machine or token has it, and revokes it all the same', async () => {
  const dataDir = scratch();
  await (await startEmbedded({ dataDir })).request({ token: 'web-token' });
  const core = await openTestCore({ dataDir });
  await createToken(core, { id: API });
  for (const id of [WEB, API]) expect(await addRevocation(core, { id })).toMatchObject({ known: true, notes: [] });

  const id = `${WEB}b`;
  expect(await addRevocation(core, { id })).toMatchObject({ known: false, notes: [expect.stringMatching('mistyped')] });
  expect(await listRevoked(core)).toMatchObject([{ id: WEB }, { id: API }, { id }]);
  expect((await addRevocation({ ...core, ledger: undefined }, { id })).notes[0]).toContain('keeps no ledger');
});

test('revoking in a store with no CA is refused, since it is the wrong store', async () => {
  const core = await openTestCore();
  await expect(addRevocation(core, { id: WEB })).rejects.toThrow('there is no CA');
  expect(await core.store.kinds()).toEqual([]);
});

test('a revocation before the first start of a supplied CA is audited, and does not stop that start', async () => {
  const settings = { dataDir: scratch(), authority: inDirectory(makeCa()) };
  await addRevocation(await openTestCore(settings), { id: WEB });
  const ca = await startEmbedded(settings);
  await expect(ca.request({ token: 'web-token' })).rejects.toThrow('revoked');
  await ca.tick();
  expect(ca.audited('admin')).toContainEqual(expect.objectContaining({ command: 'revoke', id: WEB, outcome: 'done' }));
});

test('revoking before an intermediate is installed is refused, since it would stop the installation', async () => {
  const core = await openTestCore({ authority: { mode: 'intermediate' } });
  await expect(addRevocation(core, { id: WEB })).rejects.toThrow('no intermediate is installed');
  expect(await core.store.kinds()).toEqual([]);
});
