import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readIdentity, startAgentCa, startTestAgent } from '../../support/agent.js';
import { admin, adminJson, castellan, WEB, writeConfig } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { startKms } from '../../support/kms.js';
import { signOffline } from '../../support/offline-root.js';
import { makeCa, opensslVerify } from '../../support/openssl.js';
import { startSigner } from '../../support/signer.js';

/** Enrols an agent and has it renew twice. */
async function enrolAndRenew(ca, root: string) {
  const settings = await ca.enrolling();
  const agent = await startTestAgent(settings);
  let held = await agent.svid();
  for (let renewals = 0; renewals < 2; renewals++) {
    await agent.whenDue();
    held = await agent.svid(held);
  }
  expect(held.id).toBe(WEB);
  expect(opensslVerify(readIdentity(settings.out).chain, root)).toBe('OK');
  await expect
    .poll(() => ca.server.audit().map(({ verifier }) => verifier))
    .toEqual(['join-token', 'client-certificate', 'client-certificate']);
  return { agent, held };
}

test.each(['ra', 'intermediate'])(
  'an agent stays enrolled under an upstream in %s mode, until revoked',
  async (mode) => {
    const signer = await startSigner();
    const settings = { dataDir: scratch(), authority: signer[mode] };
    const ca = await startAgentCa(settings);
    const { agent } = await enrolAndRenew(ca, signer.ca.root);
    await admin(writeConfig(settings), 'revoke', '--serial', ca.server.audit()[0].serial);
    await ca.restart();
    await agent.whenDue();
    await agent.logged(/revoked/);
  },
);

test('an agent stays enrolled under an offline root whose intermediate is in a KMS, through a restore', async () => {
  const [kms, root] = [await startKms(), makeCa()];
  const settings = { dataDir: scratch(), authority: { mode: 'intermediate' }, keystore: kms.settings };
  const config = writeConfig(settings);
  const csr = await admin(config, 'intermediate', 'csr');
  const signed = (extensions?: string[]) =>
    join(scratch({ pem: signOffline(csr, root, extensions) + root.cert }), 'pem');
  const last = signed(['basicConstraints=critical,CA:TRUE,pathlen:0', 'keyUsage=critical,keyCertSign']);
  expect(await castellan(['intermediate', 'install', last, '--config', config])).toMatchObject({
    code: 2,
    stderr: expect.stringContaining('set authority.signing to direct'),
  });
  expect(await adminJson(config, 'intermediate', 'install', signed())).toMatchObject({ outcome: 'installed' });
  const ca = await startAgentCa(settings);
  const { agent, held } = await enrolAndRenew(ca, root.cert);

  const [file, dataDir] = [join(scratch(), 'ca.backup'), scratch()];
  expect(await adminJson(config, 'backup', '--out', file)).toMatchObject({ keys: 0 });
  await admin(writeConfig({ ...settings, dataDir }), 'restore', '--from', file);
  await ca.restart({ dataDir });
  kms.stop();
  await agent.whenDue();
  expect((await agent.svid(held)).chain).toHaveLength(3);
  expect(kms.live()).toHaveLength(1);
});
