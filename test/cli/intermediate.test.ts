import { join } from 'node:path';
import { expect, test } from 'vitest';
import { writeConfig } from '../support/castellan.js';
import { admin, adminJson, castellan } from '../support/command.js';
import { scratch } from '../support/directory.js';
import { signOffline } from '../support/offline-root.js';
import { makeCa } from '../support/openssl.js';

test('csr prints a request, and install takes its files in any order and heeds its flags', async () => {
  const config = writeConfig({ authority: { mode: 'intermediate' } });
  async function ceremony(root = makeCa()) {
    const directory = scratch({ root: root.cert, mesh: signOffline(await admin(config, 'intermediate', 'csr'), root) });
    return ['intermediate', 'install', join(directory, 'root'), join(directory, 'mesh')];
  }
  expect(await admin(config, ...(await ceremony()))).toContain('Installed. `castellan serve` can start.');
  const move = [...(await ceremony()), '--emergency'];
  expect(await castellan([...move, '--config', config])).toMatchObject({
    code: 3,
    stderr: expect.stringMatching('--yes'),
  });
  expect(await adminJson(config, ...move, '--yes')).toMatchObject({ outcome: 'replaced' });
});
