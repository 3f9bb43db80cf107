import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { readRecord } from '../../../src/ca/context.js';
import { pendingKey, settleKey } from '../../../src/ca/keys/pending-keys.js';
import { rootsOf } from '../../../src/ca/record.js';
import { installAtOnce, prepareIntermediate } from '../../../src/ca/sources/install.js';
import { createCaCsr, parseSubject } from '../../../src/pki/ca-csr.js';
import { readCertificates } from '../../../src/pki/certificate.js';
import { readExported } from '../../../src/pki/exported.js';
import { generateKey, localSigner } from '../../../src/pki/signer.js';
import { scratch } from '../../support/directory.js';
import { openTestCore, startEmbedded } from '../../support/embedded.js';
import { signOffline } from '../../support/offline-root.js';
import { CA_EXTENSIONS, cacerts, makeCa, openssl } from '../../support/openssl.js';
import { derOf } from '../../support/pki.js';

const root = makeCa();
const P256 = { keyType: 'P-256' } as const;
const authority = { mode: 'intermediate' };

const csrOf = async (core, choice: object = P256) =>
  createCaCsr(await core.keys.open(await pendingKey(core, choice)), core);

async function install(core, chain: string, roots?: string, choice: object = P256) {
  const signed = { certificates: readCertificates(chain), roots: roots && readCertificates(roots) };
  const { generation } = await prepareIntermediate(core, choice, signed);
  const outcome = await installAtOnce(core, generation);
  await settleKey(core, generation.held.key);
  return outcome;
}

/** A key store that never shows its keys, as a KMS does not. */
function sealedKeyStore() {
  const keys = new Map();
  return {
    type: 'sealed',
    async create(name, keyType) {
      if (!keys.has(name)) keys.set(name, localSigner(await generateKey(keyType)));
      return name;
    },
    open: async (name) => ({ ...keys.get(name), privateKey: undefined }),
    destroy: async (name) => void keys.delete(name),
  };
}

test('one key is made however often a CSR is asked for, and another once it is installed', async () => {
  const dataDir = scratch();
  const core = await openTestCore({ authority, dataDir });
  const [first, second] = await Promise.all([pendingKey(core, P256), pendingKey(core, P256)]);
  expect(second).toEqual(first);
  expect(readdirSync(join(dataDir, 'keys'))).toHaveLength(1);
  expect(await install(core, signOffline(await csrOf(core), root) + root.cert)).toBe('installed');
  expect(await pendingKey(core, P256)).not.toEqual(first);
});

test('a CSR that is away still installs after a new key has been asked for', async () => {
  const core = await openTestCore({ authority });
  const [csr, key] = [await csrOf(core), await pendingKey(core, P256)];
  expect(await pendingKey(core, P256, true)).not.toEqual(key);
  await install(core, signOffline(csr, root) + root.cert);
  expect((await readRecord(core)).current.held.key).toEqual(key);
});

test('a key that the settings name is used, and none is made', async () => {
  const dataDir = scratch({ 'keys/ours.pem': makeCa().key });
  const core = await openTestCore({ authority, dataDir });
  const choice = { ...P256, key: 'ours' };
  await install(core, signOffline(await csrOf(core, choice), root) + root.cert, undefined, choice);
  expect(readdirSync(join(dataDir, 'keys'))).toEqual(['ours.pem']);
  expect((await readRecord(core)).current.held.key.reference).toBe('ours');
});

test('a renewal, of a new key or the same one, keeps the trust bundle', async () => {
  const core = await openTestCore({ authority });
  const partner = makeCa().cert;
  await install(core, signOffline(await csrOf(core), root), root.cert + partner);
  const csr = await csrOf(core);
  for (const renewal of [signOffline(csr, root), signOffline(csr, root) + root.cert]) {
    expect(await install(core, renewal)).toBe('renewed');
    const { current, unusedKeys } = await readRecord(core);
    expect(readCertificates(current.held.chain)[0].pem).toBe(readCertificates(renewal)[0].pem);
    expect(rootsOf(current).map(({ pem }) => pem)).toEqual([root.cert, partner]);
    expect(unusedKeys).toHaveLength(1);
  }
});

test('a key that is kept out of the process signs a delegated issuer, if its path length allows', async () => {
  const [keystore, dataDir] = [sealedKeyStore(), scratch()];
  const core = await openTestCore({ authority, dataDir }, { keystore });
  const csr = await csrOf(core, { keyType: 'P-384' });
  const tight = signOffline(csr, root, ['basicConstraints=critical,CA:TRUE,pathlen:0', CA_EXTENSIONS[1]]);
  await expect(install(core, tight + root.cert)).rejects.toThrow(/set authority.signing to direct/);
  await install(core, signOffline(csr, root) + root.cert);
  const { chain } = await (await startEmbedded({ authority, dataDir }, { keystore })).request();
  expect(chain.slice(1).map(({ name }) => name)).toEqual([
    expect.stringMatching(/Issuer/),
    expect.stringMatching(/Intermediate/),
  ]);
});

test.each([
  ['is for another key', () => makeCa({}, root).cert + root.cert, /is for a key of this CA/],
  ['comes without its root', (csr) => signOffline(csr, root), /not among the trusted roots/],
  ['is not a CA', (csr) => signOffline(csr, root, ['basicConstraints=CA:FALSE']) + root.cert, /is not a CA/],
])('a certificate that %s is refused, and nothing is stored', async (_what, sign, message) => {
  const core = await openTestCore({ authority });
  await expect(install(core, sign(await csrOf(core)))).rejects.toThrow(message);
  expect(await readRecord(core)).toBeUndefined();
});

test('it does not take the place of a directory that is still configured under the same root', async () => {
  const directory = scratch(cacerts(makeCa({}, root)));
  const settings = { dataDir: scratch(), authority: { mode: 'intermediate', directory, next: authority } };
  await (await startEmbedded(settings)).stop();
  const core = await openTestCore(settings);
  const chain = signOffline(await csrOf(core), root);
  await expect(install(core, chain)).rejects.toThrow(/supplies the CA under this root/);
  expect(await install(await openTestCore({ ...settings, authority }), chain)).toBe('renewed');
});

test.each(['P-256', 'P-384', 'RSA-2048'])(
  'OpenSSL verifies the CSR of a %s key, and reads its subject',
  async (type) => {
    const subject = parseSubject('/C=GB/o=Exämple, Ltd/OU=#a\\/b=c/CN=Mesh CA');
    const input = await createCaCsr(localSigner(await generateKey(type)), { trustDomain: 'cluster.local', subject });
    const text = openssl(['req', '-verify', '-noout', '-text', '-nameopt', 'utf8,sep_semi_plus_space'], { input });
    expect(text).toContain('Subject: C=GB; O=Exämple, Ltd; OU=#a/b=c; CN=Mesh CA');
    expect(text).toMatch(/CA:TRUE.*Certificate Sign, CRL Sign.*URI:spiffe:\/\/cluster.local\n/s);
  },
);

test.each(['CN=Mesh', '/', '/CN=', '/X=1', '/C=Britain', '/CN=a//O=b'])('the subject %j is refused', (text) => {
  expect(() => parseSubject(text)).toThrow(/write it as|must|is not one of/);
});

describe('an exported file', () => {
  const ca = makeCa({}, root);
  const cwd = scratch({ cert: ca.cert, key: ca.key, chain: ca.cert + root.cert });
  function exported(...args: string[]) {
    openssl([...args, '-out', 'out'], { cwd });
    return readFileSync(join(cwd, 'out'));
  }
  const pkcs7 = (...args: string[]) => exported('crl2pkcs7', '-nocrl', '-certfile', 'chain', ...args);
  const streamed = () =>
    exported('cms', '-sign', '-stream', '-in', 'cert', '-signer', 'cert', '-inkey', 'key', '-outform', 'der');

  test.each([
    [
      'PEM with a BOM, CRLF and text',
      () => `\uFEFF${exported('x509', '-in', 'cert', '-text')}`.replaceAll('\n', '\r\n'),
      1,
    ],
    ['PEM after text that begins with 0', () => `0 s:CN=Mesh\n${ca.cert}`, 1],
    ['DER', () => exported('x509', '-in', 'cert', '-outform', 'der'), 1],
    ['a trusted certificate', () => exported('x509', '-in', 'cert', '-addtrust', 'serverAuth'), 1],
    ['PKCS#7 in PEM', () => pkcs7(), 2],
    ['PKCS#7 in DER', () => pkcs7('-outform', 'der'), 2],
    ['PKCS#7 with indefinite lengths', () => streamed(), 1],
    ['two DER files joined', () => Buffer.concat([ca.cert, root.cert].map(derOf)), 2],
    ['PKCS#7 labelled as a certificate', () => pkcs7().toString().replaceAll('PKCS7', 'CERTIFICATE'), 2],
  ])('loads as %s', (_form, file, count) => {
    expect(readExported(Buffer.from(file())).map(({ pem }) => pem)).toEqual([ca.cert, root.cert].slice(0, count));
  });

  test.each([
    ['a CSR', () => exported('req', '-new', '-key', 'key', '-subj', '/CN=x'), /holds a CSR/],
    ['PKCS#12', () => exported('pkcs12', '-export', '-in', 'cert', '-inkey', 'key', '-passout', 'pass:x'), /PKCS#12/],
    ['UTF-16', () => Buffer.from(`\uFEFF${ca.cert}`, 'utf16le'), /UTF-8/],
    ['DER and then PEM', () => Buffer.concat([derOf(ca.cert), Buffer.from(root.cert)]), /followed by something else/],
    ['PEM and then DER', () => Buffer.concat([Buffer.from(ca.cert), derOf(root.cert)]), /binary DER/],
    ['PKCS#7 without its end', () => streamed().subarray(0, -2), /cut short/],
    ['nested without end', () => Buffer.from('3080'.repeat(100_000), 'hex'), /nested too deeply/],
    ['cut short', () => Buffer.from(ca.cert + root.cert.slice(0, 300)), /cut short/],
  ])('that is %s is refused with the cause', (_form, file, message) => {
    expect(() => readExported(file())).toThrow(message);
  });
});
