import { createPublicKey, webcrypto, X509Certificate } from 'node:crypto';
import { isIP } from 'node:net';
import fc from 'fast-check';
import { beforeAll, describe, expect, test } from 'vitest';
import { createBundle } from '../../src/pki/bundle.js';
import { createRoot } from '../../src/pki/ca-certificate.js';
import { parseCertificate } from '../../src/pki/certificate.js';
import { readCsr } from '../../src/pki/csr.js';
import { leafSigner } from '../../src/pki/leaf.js';
import { writePem } from '../../src/pki/pem.js';
import { newLineage, newSerial, parseSerial } from '../../src/pki/serial.js';
import { KEY_TYPES, localSigner, spkiOf, writePrivateKey } from '../../src/pki/signer.js';
import { loadX509 } from '../../src/pki/x509-library.js';
import { WEB } from '../support/castellan.js';
import { makeCa, openssl, opensslVerify } from '../support/openssl.js';
import { bundleOf, keyOf, LEAF_KEY_TYPES, opensslCsr, SEED } from '../support/pki.js';

const x509 = await loadX509();
const csrs = Object.fromEntries(LEAF_KEY_TYPES.map((type) => [type, readCsr(opensslCsr(keyOf(type)))]));
const root = makeCa();

async function leaf(bundle, fields = {}) {
  const now = Date.now();
  const usual = { serial: newSerial(now, newLineage()), id: WEB, hosts: [], csr: csrs['P-256'] };
  const der = await leafSigner(bundle)({ ...usual, notBefore: now - 60_000, notAfter: now + 3_600_000, ...fields });
  return writePem('CERTIFICATE', der);
}

const segment = fc.stringMatching(/^[A-Za-z0-9_-][A-Za-z0-9._-]{0,60}$/);
const time = fc.integer({ min: 0, max: Date.UTC(2200, 0) / 1000 }).map((seconds) => seconds * 1000);
const anyFields = fc.record({
  serial: fc.bigInt({ min: 1n, max: 2n ** 159n - 1n }).map((n) => parseSerial(n.toString(16))),
  id: fc.array(segment, { minLength: 1, maxLength: 30, size: 'max' }).map((path) => `spiffe://td/${path.join('/')}`),
  hosts: fc.array(fc.oneof(fc.domain(), fc.ipV4(), fc.ipV6()), { maxLength: 3 }),
  notBefore: time,
  notAfter: time,
});

describe.each(KEY_TYPES)('under a %s CA', (caType) => {
  let ca;
  beforeAll(() => {
    ca = makeCa({ key: writePrivateKey(keyOf(caType)) }, root);
  });

  test.each(LEAF_KEY_TYPES)('@peculiar/x509 reads back every field of a %s leaf', async (leafType) => {
    const bundle = bundleOf(ca);
    const issuer = new x509.X509Certificate(ca.cert);
    const { digitalSignature, keyEncipherment } = x509.KeyUsageFlags;
    await fc.assert(
      fc.asyncProperty(anyFields, async (fields) => {
        const pem = await leaf(bundle, { ...fields, csr: csrs[leafType] });
        const read = new x509.X509Certificate(pem);
        expect(await read.verify({ publicKey: issuer.publicKey, signatureOnly: true }, webcrypto)).toBe(true);
        expect(BigInt(`0x${read.serialNumber}`)).toBe(BigInt(`0x${fields.serial}`));
        expect([read.subject, read.issuer]).toEqual(['', issuer.subject]);
        expect([+read.notBefore, +read.notAfter]).toEqual([fields.notBefore, fields.notAfter]);
        expect(Buffer.from(read.publicKey.rawData)).toEqual(spkiOf(createPublicKey(keyOf(leafType))));
        expect(read.extensions).toMatchObject([
          { critical: true, usages: digitalSignature | (leafType.startsWith('RSA') ? keyEncipherment : 0) },
          { critical: false, usages: [x509.ExtendedKeyUsage.serverAuth, x509.ExtendedKeyUsage.clientAuth] },
          { critical: true, ca: false },
          { critical: false, type: '2.5.29.14' },
          { critical: false, keyId: issuer.getExtension('2.5.29.14').keyId },
          { critical: true, type: '2.5.29.17' },
        ]);
        const [uri, ...hosts] = read.extensions[5].names.toJSON();
        expect([uri, hosts.length]).toEqual([{ type: 'url', value: fields.id }, fields.hosts.length]);
        const node = new X509Certificate(pem);
        for (const host of fields.hosts) expect(isIP(host) ? node.checkIP(host) : node.checkHost(host)).toBe(host);
      }),
      { seed: SEED, numRuns: 6 },
    );
  });

  test('OpenSSL accepts a leaf for every kind of key, and encodes it again to the same bytes', async () => {
    for (const csr of Object.values(csrs)) {
      const pem = await leaf(bundleOf(ca), { csr });
      expect(opensslVerify(pem + ca.chain, ca.root, '-purpose', 'sslserver', '-auth_level', '2')).toBe('OK');
      expect(new X509Certificate(pem).toString()).toBe(pem);
    }
  });

  test('OpenSSL accepts a root of our own making, which is backdated and has no name constraints', async () => {
    const [signer, now, trustDomain] = [localSigner(keyOf(caType)), Date.now(), 'cluster.local'];
    const certificate = await createRoot(signer, { trustDomain, now, ttl: 40 * 365 * 86_400_000 });
    const pem = await leaf(createBundle({ signer, certificate, roots: [certificate], trustDomain, now }));
    const behind = String(Math.floor(now / 1000) - 30);
    expect(opensslVerify(pem, certificate.pem, '-check_ss_sig', '-attime', behind)).toBe('OK');
    expect(certificate).toMatchObject({ permitted: [], excluded: [], uris: ['spiffe://cluster.local'] });
    expect(openssl(['asn1parse'], { input: certificate.pem })).toMatch(/GENERALIZEDTIME +:\d{14}Z/);
  });
});

test.each([
  ['01', '01'],
  ['0022ff', '22FF'],
  ['80', '80'],
  ['ff'.repeat(19), 'FF'.repeat(19)],
])('serial %s is a positive INTEGER in its shortest form', async (serial, shown) => {
  const input = await leaf(bundleOf(root), { serial });
  expect(openssl(['x509', '-noout', '-serial'], { input })).toBe(`serial=${shown}\n`);
});

test('times are UTCTime through 2049 and GeneralizedTime after, in whole seconds', async () => {
  const input = await leaf(bundleOf(root), { notBefore: Date.UTC(2050, 0) - 1, notAfter: Date.UTC(2050, 0) + 999 });
  expect(openssl(['asn1parse'], { input })).toMatch(/UTCTIME +:491231235959Z\n.*GENERALIZEDTIME +:20500101000000Z/);
});

test.each(['Zürich = Süd', 'a, b + c'])('the issuer name "%s" is copied byte for byte', async (name) => {
  const bundle = bundleOf(makeCa({ name: name.replace('+', '\\+') }));
  const { raw } = new X509Certificate(await leaf(bundle));
  expect(parseCertificate(raw).issuer).toEqual(bundle.certificate.subject);
});

test("the CA's key identifier is copied, however it was made", async () => {
  const extensions = ['basicConstraints=critical,CA:TRUE', 'keyUsage=keyCertSign', 'subjectKeyIdentifier=01020304'];
  const ca = makeCa({ extensions }, root);
  const input = await leaf(bundleOf(ca));
  expect(openssl(['x509', '-noout', '-ext', 'authorityKeyIdentifier'], { input })).toMatch(/ 01:02:03:04\n/);
  expect(opensslVerify(input + ca.chain, ca.root)).toBe('OK');
});
