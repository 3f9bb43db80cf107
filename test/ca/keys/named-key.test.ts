import { join } from 'node:path';
import { expect, test } from 'vitest';
import { fileKeyStore } from '../../../keystores/file.js';
import { writeConfig } from '../../support/castellan.js';
import { admin, adminJson } from '../../support/command.js';
import { scratch } from '../../support/directory.js';
import { signOffline } from '../../support/offline-root.js';
import { makeCa } from '../../support/openssl.js';

test('an emergency install warns if it keeps the key that may have been stolen', async () => {
  const directory = scratch();
  await fileKeyStore({ directory }).create('mesh', 'P-256');
  const config = writeConfig({
    authority: { mode: 'intermediate', key: 'mesh' },
    keystore: { type: 'file', directory },
  });
  const csr = await admin(config, 'intermediate', 'csr');
  const under = (root) => join(scratch({ pem: signOffline(csr, root) + root.cert }), 'pem');
  const kept = expect.arrayContaining([expect.stringContaining('same key')]);
  expect((await adminJson(config, 'intermediate', 'install', under(makeCa()))).warnings).not.toEqual(kept);
  const replaced = await adminJson(config, 'intermediate', 'install', under(makeCa()), '--emergency', '--yes');
  expect(replaced).toMatchObject({ outcome: 'replaced', warnings: kept });
});
