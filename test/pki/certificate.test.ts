import { createPrivateKey, createPublicKey } from 'node:crypto';
import { expect, test } from 'vitest';
import { isSelfSigned, parseCertificate, readCertificates } from '../../src/pki/certificate.js';
import { PkiError } from '../../src/pki/error.js';
import { CRL_SIGN, KEY_CERT_SIGN, SERVER_AUTH } from '../../src/pki/extensions.js';
import { buildPath } from '../../src/pki/path.js';
import { scratch } from '../support/directory.js';
import { makeCa, openssl } from '../support/openssl.js';
import { certificateOf, derOf } from '../support/pki.js';

const root = makeCa({ name: 'Root' });

test('a certificate reads as OpenSSL wrote it', () => {
  const extensions = [
    'basicConstraints=critical,CA:TRUE,pathlen:300',
    'keyUsage=keyCertSign,cRLSign',
    'extendedKeyUsage=serverAuth',
    'subjectAltName=URI:spiffe://cluster.local,DNS:ca.example,IP:10.0.0.1,IP:2001:db8::1,email:ca@example.org',
  ];
  const { cert } = makeCa({ name: 'a=b', days: 36_500, extensions }, root);
  const [notBefore, notAfter] = openssl(['x509', '-noout', '-dates'], { input: cert }).match(/(?<==).*/g);
  expect(certificateOf(cert)).toMatchObject({
    pem: cert,
    name: 'O=Example, CN=a=b',
    issuerName: 'O=Example, CN=Root',
    serial: openssl(['x509', '-noout', '-serial'], { input: cert }).slice(7, -1).toLowerCase(),
    notBefore: Date.parse(notBefore),
    notAfter: Date.parse(notAfter),
    isCa: true,
    maxPathLength: 300,
    keyUsage: KEY_CERT_SIGN | CRL_SIGN,
    extendedKeyUsage: [SERVER_AUTH],
    authorityKeyId: certificateOf(root.cert).keyId,
    uris: ['spiffe://cluster.local'],
    hosts: ['ca.example', '10.0.0.1', '2001:db8::1'],
    hasOtherNames: true,
    version: 3,
  });
});

test('a certificate that quotes another in PEM does not take on its key, serial or signature', () => {
  const genuine = makeCa({}, root);
  const quoted = `1.2.3.4=DER:${Buffer.from(`\n${genuine.cert}`).toString('hex')}`;
  const quoting = makeCa({ extensions: ['basicConstraints=CA:FALSE', quoted] }, makeCa({ name: 'Root' }));
  const parsed = parseCertificate(derOf(quoting.cert));
  expect(parsed.publicKey.equals(createPublicKey(createPrivateKey(quoting.key)))).toBe(true);
  expect(parsed.serial).not.toBe(certificateOf(genuine.cert).serial);
  const trust = { intermediates: [], roots: [certificateOf(root.cert)], at: Date.now() };
  expect(() => buildPath(parsed, trust)).toThrow('not among the trusted roots');
});

test('data after a certificate, a certificate cut short and an endless serial are refused', () => {
  const der = derOf(root.cert);
  const endless = derOf(
    openssl(['x509', '-in', 'cert', '-key', 'key', '-set_serial', `0x${'7f'.repeat(40)}`], {
      cwd: scratch({ ...root }),
    }),
  );
  for (const input of [Buffer.concat([der, der]), der.subarray(0, -1), Buffer.alloc(0), endless]) {
    expect(() => parseCertificate(input)).toThrow(PkiError);
  }
});

test('a root renewed with the same name and key is the same CA', () => {
  const [before, after, other] = [root, makeCa({ name: 'Root', key: root.key }), makeCa({ name: 'Root' })].map(
    ({ cert }) => certificateOf(cert),
  );
  expect(after.caId).toBe(before.caId);
  expect(after.fingerprint).not.toBe(before.fingerprint);
  expect(other.caId).not.toBe(before.caId);
});

test('a certificate that only shares its name with its issuer is not self-signed', () => {
  expect(isSelfSigned(certificateOf(root.cert))).toBe(true);
  expect(isSelfSigned(certificateOf(makeCa({ name: 'Root' }, root).cert))).toBe(false);
});

test('a bundle gives every certificate once, in order', () => {
  const other = makeCa();
  expect(readCertificates(root.cert + other.cert + root.cert).map(({ pem }) => pem)).toEqual([root.cert, other.cert]);
});

test.each([
  ['PKCS7', ['crl2pkcs7', '-nocrl', '-certfile', 'crt'], 'openssl pkcs7 -print_certs'],
  ['TRUSTED CERTIFICATE', ['x509', '-in', 'crt', '-trustout'], 'openssl x509'],
])('a %s block is not passed over in silence', (label, args, remedy) => {
  const block = openssl(args, { cwd: scratch({ crt: makeCa().cert }) });
  expect(() => readCertificates(root.cert + block)).toThrow(new RegExp(`${label}.*${remedy}`));
});
