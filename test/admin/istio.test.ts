import { readdirSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { fileKeyStore } from '../../keystores/file.js';
import { exportIstio, importIstio } from '../../src/admin/istio.js';
import { readRecord } from '../../src/ca/context.js';
import { ensureRecord } from '../../src/ca/continuity/creation.js';
import { writeCertificates } from '../../src/pki/certificate.js';
import { DAY } from '../../src/runtime/time.js';
import { scratch } from '../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../support/embedded.js';
import { istioCaSecret, istiodRoot } from '../support/istiod-ca.js';
import { cacerts, makeCa, openssl, opensslKey, opensslVerify } from '../support/openssl.js';

const root = istiodRoot({ name: 'istiod' });
const plugged = makeCa({}, makeCa({}, makeCa()));
const INTERMEDIATE = { authority: { mode: 'intermediate' } };

const importFiles = (core, files, leafTtl = DAY) => importIstio(core, { directory: scratch(files), leafTtl });

/** A key store like a KMS: no key enters it or leaves it. */
function sealedKeyStore() {
  const { create, open, destroy } = fileKeyStore({ directory: scratch() });
  return { type: 'sealed', create, destroy, open: async (name) => ({ ...(await open(name)), privateKey: undefined }) };
}

describe('import istio', () => {
  test.each([
    ["istiod's own root", {}, istioCaSecret(root), root.root],
    ['an intermediate two levels down', INTERMEDIATE, cacerts(plugged), plugged.root],
    [
      "cert-manager's layout",
      INTERMEDIATE,
      { 'tls.key': plugged.key, 'tls.crt': plugged.chain, 'ca.crt': plugged.root },
      plugged.root,
    ],
    [
      'a root with only its key, saved on Windows',
      {},
      {
        'ca-key.pem': `\uFEFF${root.key}`.replaceAll('\n', '\r\n'),
        'ca-cert.pem': `\uFEFF${root.cert}`.replaceAll('\n', '\r\n'),
      },
      root.root,
    ],
  ])('goes on signing under the same root, from %s', async (_, settings, files, roots) => {
    const dataDir = scratch();
    await importFiles(await openTestCore({ ...settings, dataDir }), files);
    const ca = await startEmbedded({ ...settings, dataDir });
    expect(ca.roots()).toBe(roots);
    expect(opensslVerify(writeCertificates((await ca.request()).chain), roots)).toBe('OK');
  });

  test('takes the root that istiod renewed, not the stale copy beside it, and keeps other roots', async () => {
    const [stale, other] = [istiodRoot({ name: 'istiod', key: root.key, days: 1 }), makeCa()];
    const files = { ...istioCaSecret(root), 'root-cert.pem': stale.cert + other.cert };
    const core = await openTestCore();
    await importFiles(core, files);
    expect((await readRecord(core)).current.roots.map(({ pem }) => pem)).toEqual([root.cert, other.cert]);
  });

  test("makes a rotation wait for istiod's leaves, and again from a later run", async () => {
    const clock = movableClock();
    const core = await openTestCore({}, { clock });
    await importFiles(core, istioCaSecret(root), 30 * DAY);
    await core.rotation.start();
    clock.advance(29 * DAY);
    expect((await core.rotation.step()).took).toBeUndefined();
    await importFiles(core, istioCaSecret(root), 3 * DAY);
    clock.advance(2 * DAY);
    expect((await core.rotation.step()).took).toBeUndefined();
    clock.advance(2 * DAY);
    expect((await core.rotation.step()).took).toBe('switch');
  });

  test('never replaces a CA, and leaves no key behind when it loses a race to another', async () => {
    const dataDir = scratch();
    const [one, other] = [await openTestCore({ dataDir }), await openTestCore({ dataDir })];
    const results = await Promise.allSettled([
      importFiles(one, istioCaSecret(root)),
      importFiles(other, istioCaSecret(makeCa())),
    ]);
    expect(results.map(({ status }) => status).sort()).toEqual(['fulfilled', 'rejected']);
    const record = await readRecord(one);
    await expect(importFiles(one, istioCaSecret(makeCa()))).rejects.toThrow('nothing is imported over it');
    expect(await readRecord(one)).toEqual(record);
    expect(readdirSync(join(dataDir, 'keys'))).toHaveLength(1);
  });

  test.each([
    ['an intermediate in self-signed mode', {}, cacerts(plugged), 'set authority.mode to intermediate'],
    ["another CA's key", {}, { ...istioCaSecret(root), 'ca-key.pem': opensslKey() }, 'does not match'],
    ['an empty directory', {}, {}, 'ca-cert.pem is missing'],
    [
      'a root file that is cut short',
      {},
      { ...istioCaSecret(root), 'root-cert.pem': root.cert.slice(0, 99) },
      'root-cert.pem cannot be used',
    ],
    [
      'a CA that is read from a directory',
      { authority: { mode: 'intermediate', directory: 'ca' } },
      cacerts(plugged),
      'nothing to import into',
    ],
  ])('refuses %s, and stores nothing', async (_, settings, files, message) => {
    const core = await openTestCore(settings);
    await expect(importFiles(core, files)).rejects.toThrow(message);
    expect(await core.store.kinds()).toEqual([]);
  });

  test('warns of revocation lists that stay behind, and of a root named for another trust domain', async () => {
    const cwd = scratch({ key: root.key });
    const request = [
      'req',
      '-x509',
      '-key',
      'key',
      '-subj',
      '/O=other.example',
      '-addext',
      'keyUsage=critical,keyCertSign',
    ];
    const files = { 'ca-key.pem': root.key, 'ca-cert.pem': openssl(request, { cwd }), 'ca-crl.pem': 'lists' };
    expect((await importFiles(await openTestCore(), files))?.warnings).toEqual([
      expect.stringContaining('other.example, not cluster.local'),
      expect.stringContaining('crl.file'),
    ]);
    expect((await importFiles(await openTestCore(), istioCaSecret(root)))?.warnings).toEqual([]);
  });

  test('names the way round a key store that takes no keys', async () => {
    const core = await openTestCore({}, { keystore: sealedKeyStore() });
    await expect(importFiles(core, istioCaSecret(root))).rejects.toThrow('make that previousKeystore and rotate');
  });
});

describe('export istio', () => {
  test('refuses a key that cannot leave its store, or that is not ours, and writes nothing', async () => {
    const directory = scratch();
    const sealed = await openTestCore({}, { keystore: sealedKeyStore() });
    await ensureRecord(sealed);
    await expect(exportIstio(sealed, { directory })).rejects.toThrow('cannot leave the sealed key store');
    const supplied = await openTestCore({ authority: { mode: 'intermediate', directory: scratch(cacerts(plugged)) } });
    await expect(exportIstio(supplied, { directory })).rejects.toThrow('give istiod those files');
    await expect(exportIstio(await openTestCore(), { directory })).rejects.toThrow('there is no CA');
    expect(readdirSync(directory)).toEqual([]);
  });

  test('replaces other CA files only when forced, and then leaves none that istiod would prefer', async () => {
    const core = await openTestCore();
    await importFiles(core, istioCaSecret(root));
    const directory = scratch({ 'tls.crt': plugged.cert, 'ca-key.pem': plugged.key, notes: 'kept' });
    await expect(exportIstio(core, { directory })).rejects.toThrow('ca-key.pem, tls.crt');
    expect(readFileSync(join(directory, 'ca-key.pem'), 'utf8')).toBe(plugged.key);

    expect(await exportIstio(core, { directory, force: true })).toMatchObject({ written: true });
    expect(readdirSync(directory).sort()).toEqual([
      'ca-cert.pem',
      'ca-key.pem',
      'cert-chain.pem',
      'notes',
      'root-cert.pem',
    ]);
    expect(statSync(join(directory, 'ca-key.pem')).mode & 0o777).toBe(0o600);
    expect(await exportIstio(core, { directory })).toMatchObject({ written: false });
  });
});
