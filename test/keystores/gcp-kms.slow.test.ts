import { verify } from 'node:crypto';
import { readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, it } from 'vitest';
import { crc32c } from '../../keystores/crc32c.js';
import { check } from '../../src/app/check.js';
import { writeCertificates } from '../../src/pki/certificate.js';
import { explain } from '../../src/runtime/errors.js';
import { MINUTE } from '../../src/runtime/time.js';
import { skipPauses } from '../support/builtins.js';
import { AUDIENCE, KEY_RING, startCloudKms } from '../support/cloud-kms.js';
import { scratch } from '../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../support/embedded.js';
import { keyStoreContract } from '../support/keystore-contract.js';
import { filesWithKeys, replicasOf } from '../support/keystores.js';
import { opensslVerify } from '../support/openssl.js';

skipPauses();

const ROLE = readFileSync('docs/guides/gcp-kms.md', 'utf8').match(/cloudkms\.crypto\w+\.\w+/g);
const DATA = Buffer.from('to be signed');
const P256 = { algorithm: 'EC_SIGN_P256_SHA256' };
const failure = (work: Promise<unknown>) => work.then(() => 'it worked', explain);
const changed = (fields: object) => (answer) => ({ body: { ...answer.body, ...fields } });

const shared = Object.assign(await startCloudKms(), { permissions: ROLE });
keyStoreContract(
  "a stand-in for Cloud KMS, under the guide's role,",
  replicasOf(() => shared.settings),
);

async function setUp(settings = (_kms): object => ({})) {
  const [kms, clock] = [await startCloudKms(), movableClock()];
  const keystore = await replicasOf(() => ({ ...kms.settings, ...settings(kms) }), { clock })();
  const count = (suffix: string) => kms.server.requests.filter(({ pathname }) => pathname.endsWith(suffix)).length;
  return { kms, clock, keystore, count };
}

it('computes the checksums of RFC 3720, appendix B.4', () => {
  const ascending = Buffer.from(Array.from({ length: 32 }, (_, index) => index));
  expect([Buffer.alloc(32), Buffer.alloc(32, 0xff), ascending].map(crc32c)).toEqual([
    0x8a9136aa, 0x62a8ab43, 0x46dd794e,
  ]);
});

it('is the key store of a CA that passes check, issues through an outage and writes no key', async () => {
  const kms = await startCloudKms();
  const settings = { dataDir: scratch(), keystore: { ...kms.settings, protection: 'hsm' } };
  expect(await check(await openTestCore(settings))).toContainEqual({
    name: 'key store',
    result: 'ok',
    detail: 'gcp-kms',
  });
  expect(kms.versions.size).toBe(0);
  const ca = await startEmbedded(settings);
  expect([...kms.versions.values()]).toMatchObject([{ protectionLevel: 'HSM' }]);
  kms.server.outage = { status: 503 };
  expect(opensslVerify(writeCertificates((await ca.request()).chain), ca.roots())).toBe('OK');
  expect(filesWithKeys(settings.dataDir)).toEqual([]);
});

describe('a key', () => {
  it('is waited for while it is generated, but not for ever', async () => {
    const { kms, clock, keystore, count } = await setUp();
    kms.generationTakes = 9;
    await keystore.open(await keystore.create('ca-1', 'P-256'));
    expect(count('/cryptoKeys')).toBe(1);

    kms.generationTakes = Infinity;
    kms.faults.push(['/publicKey', (answer) => clock.advance(6 * MINUTE) ?? answer]);
    await expect(keystore.create('ca-2', 'P-256')).rejects.toThrow('is PENDING_GENERATION; try again later');
  });

  it('is made once, though the first reply is lost', async () => {
    const { kms, keystore } = await setUp();
    kms.faults.push(['/cryptoKeys', () => ({ status: 504 })]);
    expect([await keystore.create('ca-1', 'P-256')]).toEqual([...kms.versions.keys()]);
  });

  it("of its owner's making needs two permissions, and is pinned to a version", async () => {
    const { kms, keystore } = await setUp();
    kms.generationTakes = 0;
    kms.permissions = ['cloudkms.cryptoKeyVersions.viewPublicKey', 'cloudkms.cryptoKeyVersions.useToSign'];
    const [first, second] = [await kms.add('own', P256), await kms.add('own', P256, 2)];
    const pins = ['own', 'own/cryptoKeyVersions/2', second].map((name) => keystore.pin(name));
    expect(await Promise.all(pins)).toEqual([first, second, second]);
    const signer = await keystore.open(second);
    expect(verify('sha256', DATA, kms.versions.get(second).privateKey, await signer.sign(DATA))).toBe(true);
    expect(await keystore.list()).toEqual([]);
  });

  it.each([
    [{ state: 'DISABLED' }, 'is DISABLED; enable it'],
    [{ state: 'DESTROY_SCHEDULED' }, 'is DESTROY_SCHEDULED; restore it'],
    [{ algorithm: 'RSA_SIGN_PSS_2048_SHA256' }, 'is RSA_SIGN_PSS_2048_SHA256; use EC_SIGN_P256_SHA256'],
  ])('with %j is refused', async (fields, message) => {
    const { kms, keystore } = await setUp();
    Object.assign(kms.versions.get(await kms.add('own', P256)), fields);
    await expect(keystore.open('own')).rejects.toThrow(message);
  });

  it('is listed from any page, until it is destroyed', async () => {
    const { keystore } = await setUp();
    const names = [1, 2, 3, 4, 5].map((n) => `castellan-${n}`);
    for (const name of names) await keystore.create(name, 'P-256');
    await keystore.destroy('castellan-1');
    expect(await keystore.list()).toEqual(names.slice(1));
  });

  it.each(['../other', 'ca?x=1', 'https://127.0.0.1/ca'])('called %s is refused before any request', async (name) => {
    const { kms, keystore } = await setUp();
    await expect(keystore.open(name)).rejects.toThrow('is not a Cloud KMS key');
    expect(kms.server.requests).toEqual([]);
  });
});

describe('a reply', () => {
  it.each([
    ['/publicKey', { pemCrc32c: '1' }],
    ['/publicKey', { name: `${KEY_RING}/cryptoKeys/other/cryptoKeyVersions/1` }],
    [':asymmetricSign', { signature: 'AAAA' }],
    [':asymmetricSign', { signatureCrc32c: undefined }],
    [':asymmetricSign', { verifiedDigestCrc32c: undefined }],
    [':asymmetricSign', { name: `${KEY_RING}/cryptoKeys/ca/cryptoKeyVersions/2` }],
  ])('to %s with %o is discarded, and the third such is an error', async (suffix, fields) => {
    const { kms, keystore } = await setUp();
    const reference = await keystore.create('ca', 'P-256');
    const use = async () => (await keystore.open(reference)).sign(DATA);
    kms.faults.push(...Array(2).fill([suffix, changed(fields)]));
    expect(verify('sha256', DATA, kms.versions.get(reference).privateKey, await use())).toBe(true);
    kms.faults.push(...Array(3).fill([suffix, changed(fields)]));
    await expect(use()).rejects.toThrow('failed its integrity check 3 times');
  });

  it("that is a proxy's 404 does not pass for a key that is gone", async () => {
    const { kms, keystore } = await setUp();
    const reference = await keystore.create('ca', 'P-256');
    kms.server.outage = { status: 404, body: '<html>' };
    await expect(keystore.destroy(reference)).rejects.toThrow("the reply is not Cloud KMS's");
  });

  it('that throttles is retried, and one that denies names the permission', async () => {
    const { kms, keystore } = await setUp();
    const signer = await keystore.open(await keystore.create('ca', 'P-256'));
    kms.faults.push([':asymmetricSign', () => ({ status: 429 })]);
    expect(verify('sha256', DATA, signer.publicKey, await signer.sign(DATA))).toBe(true);
    kms.permissions = [];
    await expect(signer.sign(DATA)).rejects.toThrow('which needs cloudkms.cryptoKeyVersions.useToSign');
  });
});

describe('an access token', () => {
  it('is kept for half its life, outlasts an outage of its source, and is replaced when refused', async () => {
    const { kms, clock, keystore, count } = await setUp();
    await Promise.all([keystore.list(), keystore.list()]);
    expect(count('/token')).toBe(1);
    clock.advance(31 * MINUTE);
    kms.faults.push(['/token', () => ({ status: 500 })]);
    await keystore.list();
    expect([count('/token'), count('/cryptoKeys')]).toEqual([2, 3]);
    await keystore.list();
    kms.tokens.clear();
    await keystore.list();
    expect(count('/token')).toBe(4);
  });

  it('comes by federation from the token that is in the file now', async () => {
    const tokenFile = join(scratch({ token: 'stale-token' }), 'token');
    const auth = { type: 'federation', audience: AUDIENCE, tokenFile };
    const { kms, keystore } = await setUp(({ server }) => ({ auth: { ...auth, endpoint: server.origin } }));
    const message = await failure(keystore.list());
    expect(message).toMatch(/cannot get an access token.*bad subject_token/);
    expect(message).not.toContain('stale-token');
    writeFileSync(tokenFile, `\uFEFF${kms.subjectToken}\r\n`);
    expect(await keystore.list()).toEqual([]);
  });
});

describe('check', () => {
  it('names each permission that is missing', async () => {
    const { kms, keystore } = await setUp();
    kms.permissions = ROLE.filter((permission) => !/destroy|useToSign/.test(permission));
    await expect(keystore.check({ create: true, destroy: true })).rejects.toThrow(
      'does not allow cloudkms.cryptoKeyVersions.useToSign, cloudkms.cryptoKeyVersions.destroy on',
    );
  });

  it('notices a key ring that is not there', async () => {
    const { keystore } = await setUp(() => ({ keyRing: `${KEY_RING}-2` }));
    await expect(keystore.check()).rejects.toThrow('check that it exists');
  });
});

it.each([
  [{ keyRing: 'mesh' }, 'keystore.keyRing: must be as in projects/PROJECT'],
  [{ endpoint: 'http://kms.invalid' }, 'keystore.endpoint: must use https://'],
])('the settings %j are refused as they are read', async (settings, message) => {
  await expect(openTestCore({ keystore: { ...shared.settings, ...settings } })).rejects.toThrow(message);
});
