import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, it } from 'vitest';
import { fileKeyStore } from '../../keystores/file.js';
import { explain } from '../../src/runtime/errors.js';
import { scratch } from '../support/directory.js';
import { openTestCore } from '../support/embedded.js';
import { keyStoreContract } from '../support/keystore-contract.js';
import { openssl, opensslKey } from '../support/openssl.js';

const directory = scratch();
keyStoreContract('a directory', () => fileKeyStore({ directory }), { imports: true });

async function withPassphrase(passphrase: unknown, directory: string) {
  return (await openTestCore({ keystore: { type: 'file', directory, passphrase } })).keys.preferred();
}

it.each([
  ['PKCS#8', ['pkey', '-aes256']],
  ['traditional', ['ec', '-aes256']],
])('opens a %s key that OpenSSL encrypted, and says what is wrong with the passphrase', async (_, args) => {
  const key = opensslKey();
  const pem = openssl([...args, '-passout', 'pass:open sesame'], { input: key });
  const keys = scratch({ 'ca.pem': pem.replaceAll('\n', '\r\n'), passphrase: 'open sesame\r\n' });
  const open = async (passphrase: unknown) => (await withPassphrase(passphrase, keys)).open('ca');
  const { publicKey } = await open({ file: join(keys, 'passphrase') });
  expect(publicKey.export({ type: 'spki', format: 'pem' })).toBe(openssl(['pkey', '-pubout'], { input: key }));
  expect(await open('wrong').catch(explain)).toContain('the passphrase does not open the key');
  expect(await open(undefined).catch(explain)).toContain('set its passphrase');
});

it('encrypts the keys that it makes when it has a passphrase', async () => {
  const keys = scratch();
  await (await withPassphrase('open sesame', keys)).create('ca', 'P-256');
  const input = readFileSync(join(keys, 'ca.pem'), 'utf8');
  expect(input).toContain('BEGIN ENCRYPTED PRIVATE KEY');
  expect(openssl(['pkey', '-passin', 'pass:open sesame', '-pubout'], { input })).toContain('PUBLIC KEY');
});

it('destroys neither of two different keys that have one name in the old store and the new', async () => {
  const [keystore, previousKeystore] = [1, 2].map(() => ({
    type: 'file',
    directory: scratch({ 'ca.pem': opensslKey() }),
  }));
  const { keys } = await openTestCore({ keystore, previousKeystore });
  const key = { store: 'file', reference: 'ca' };
  await expect(keys.destroy(key)).rejects.toThrow('neither is destroyed');
  await expect(keys.open(key)).resolves.toBeDefined();
});
