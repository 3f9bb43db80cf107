import { readFileSync } from 'node:fs';
import { expect, it } from 'vitest';
import { scratch } from '../support/directory.js';
import { run } from '../support/process.js';

it('says how to get pkcs11js where it is not installed', async () => {
  const library = readFileSync(new URL('../../dist/keystores/pkcs11-library.js', import.meta.url));
  const cwd = scratch({ 'library.mjs': library, 'main.mjs': "(await import('./library.mjs')).startLibrary();" });
  const { stderr } = await run(process.execPath, ['main.mjs'], { cwd, env: {} });
  expect(stderr).toContain('Error: the pkcs11 key store needs the optional package pkcs11js');
});
