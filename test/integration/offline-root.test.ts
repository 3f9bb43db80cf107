import { join } from 'node:path';
import { expect, test } from 'vitest';
import { admin, writeConfig } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { startEmbedded } from '../support/embedded.js';
import { checkWithGo } from '../support/interop.js';
import { signOffline } from '../support/offline-root.js';
import { makeCa } from '../support/openssl.js';
import { startVault } from '../support/vault.js';

const root = makeCa({ keyType: 'RSA-2048' });

async function installed(more: object) {
  const settings = { dataDir: scratch(), authority: { mode: 'intermediate' }, ...more };
  const config = writeConfig(settings);
  const chain = signOffline(await admin(config, 'intermediate', 'csr'), root) + root.cert;
  await admin(config, 'intermediate', 'install', join(scratch({ chain }), 'chain'));
  return settings;
}

test('under an offline root, a key in a file signs what go-spiffe and zlint accept', async () => {
  expect(await checkWithGo(await startEmbedded(await installed({})))).toHaveLength(4);
});

test("so does a key in Vault's transit engine, even after Vault has rotated it", async () => {
  const vault = await startVault();
  await vault.api('POST', 'sys/mounts/transit', { type: 'transit' });
  await vault.api('POST', 'transit/keys/mesh', { type: 'ecdsa-p384' });
  const keystore = { type: 'vault-transit', ...vault.settings() };
  const settings = await installed({ keystore, authority: { mode: 'intermediate', key: 'mesh' } });
  await vault.api('POST', 'transit/keys/mesh/rotate', {});
  expect(await checkWithGo(await startEmbedded(settings))).toHaveLength(4);
});
