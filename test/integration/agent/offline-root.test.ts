import { join } from 'node:path';
import { expect, test } from 'vitest';
import { enrolAndRenew, startAgentCa } from '../../support/agent.js';
import { admin, adminJson, castellan, writeConfig } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { startKms } from '../../support/kms.js';
import { signOffline } from '../../support/offline-root.js';
import { makeCa } from '../../support/openssl.js';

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
