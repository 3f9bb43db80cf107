import { join } from 'node:path';
import { expect, test } from 'vitest';
import { admin, writeConfig } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { startEmbedded } from '../support/embedded.js';
import { checkWithGo } from '../support/interop.js';
import { signOffline } from '../support/offline-root.js';
import { makeCa } from '../support/openssl.js';

test.each(['direct', 'delegated'])('under an offline root, %s signing passes go-spiffe and zlint', async (signing) => {
  const settings = { dataDir: scratch(), authority: { mode: 'intermediate', signing } };
  const [config, root] = [writeConfig(settings), makeCa({ keyType: 'RSA-2048' })];
  const chain = signOffline(await admin(config, 'intermediate', 'csr'), root) + root.cert;
  await admin(config, 'intermediate', 'install', join(scratch({ chain }), 'chain'));
  expect(await checkWithGo(await startEmbedded(settings))).toHaveLength(4);
});
