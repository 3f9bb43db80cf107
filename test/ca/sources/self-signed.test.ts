import { readdirSync, readFileSync, renameSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { writeCertificates } from '../../../src/pki/certificate.js';
import { describeKey } from '../../../src/pki/signer.js';
import { scratch } from '../../support/directory.js';
import { startEmbedded } from '../../support/embedded.js';
import { cacerts, makeCa, opensslKey, opensslVerify } from '../../support/openssl.js';

/** The data directory of a CA that has run and stopped. */
async function used() {
  const dataDir = join(scratch(), 'data');
  const ca = await startEmbedded({ dataDir });
  await ca.request();
  await ca.stop();
  return { dataDir, roots: ca.roots(), key: join(dataDir, 'keys', readdirSync(join(dataDir, 'keys'))[0]) };
}

test.each(['P-256', 'P-384', 'RSA-2048'])('a %s root issues leaves that OpenSSL accepts', async (keyType) => {
  const ca = await startEmbedded({ authority: { keyType } });
  const { chain, roots } = await ca.request();
  expect(roots.map(({ publicKey }) => describeKey(publicKey))).toEqual([keyType]);
  expect(opensslVerify(writeCertificates(chain), ca.roots(), '-check_ss_sig')).toBe('OK');
});

test('a restart keeps the root, even if keyType has changed, and only the owner can read what is stored', async () => {
  const { dataDir, roots } = await used();
  const ca = await startEmbedded({ dataDir, authority: { keyType: 'P-384' } });
  expect((await ca.request({ token: 'web-token', roots })).roots[0].pem).toBe(roots);
  const stored = ['', ...readdirSync(dataDir, { recursive: true })];
  expect(stored.filter((name) => statSync(join(dataDir, name)).mode & 0o077)).toEqual([]);
});

test('a key that is missing, damaged or another stops the start, and nothing is replaced', async () => {
  const { dataDir, roots, key } = await used();
  const saved = join(scratch(), 'key');
  renameSync(key, saved);
  await expect(startEmbedded({ dataDir })).rejects.toThrow(`cannot open the CA key ${key}; restore it`);
  writeFileSync(key, readFileSync(saved).subarray(0, 100));
  await expect(startEmbedded({ dataDir })).rejects.toThrow(`cannot open the CA key ${key}`);
  writeFileSync(key, opensslKey());
  await expect(startEmbedded({ dataDir })).rejects.toThrow('is not the one in certificate');
  renameSync(saved, key);
  expect((await startEmbedded({ dataDir })).roots()).toBe(roots);
  expect(readdirSync(join(dataDir, 'keys'))).toHaveLength(1);
});

test('a store that cannot be read stops the start, and is left as it is', async () => {
  const { dataDir } = await used();
  const damage = 'not a database'.repeat(100);
  writeFileSync(join(dataDir, 'state.db'), damage);
  await expect(startEmbedded({ dataDir })).rejects.toThrow(`cannot open ${dataDir}/state.db`);
  expect(readFileSync(join(dataDir, 'state.db'), 'utf8')).toBe(damage);
});

test('a change of trust domain or of mode stops the start, and the root survives it', async () => {
  const { dataDir, roots } = await used();
  await expect(startEmbedded({ dataDir, trustDomain: 'example.org' })).rejects.toThrow('trust domain cluster.local');
  const authority = { mode: 'intermediate', directory: scratch(cacerts(makeCa())) };
  await expect(startEmbedded({ dataDir, authority })).rejects.toThrow('castellan rotate start');
  expect((await startEmbedded({ dataDir })).roots()).toBe(roots);
});
