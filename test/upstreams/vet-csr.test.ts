import { describe, expect, test } from 'vitest';
import { createCsr } from '../../src/pki/create-csr.js';
import { readCsr } from '../../src/pki/csr.js';
import { encode, hex, OCTET_STRING, OID, SEQUENCE, SET, tagged } from '../../src/pki/der.js';
import { writePem } from '../../src/pki/pem.js';
import { generateKey, localSigner, signatureScheme, spkiOf } from '../../src/pki/signer.js';
import { vetCsr } from '../../src/upstreams/vet-csr.js';
import { API, WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { openssl, opensslKey } from '../support/openssl.js';

const cwd = scratch({ key: opensslKey(), config: '[req]\ndistinguished_name=dn\n[dn]\n' });
const signer = localSigner(await generateKey('P-256'));
const SAN = `subjectAltName=critical,URI:${WEB}`;

const made = (extensions: string[], subject = '/') =>
  openssl(
    [
      'req',
      '-new',
      '-config',
      'config',
      '-key',
      'key',
      '-subj',
      subject,
      ...extensions.flatMap((line) => ['-addext', line]),
    ],
    { cwd },
  );

/** For what OpenSSL will not write. */
async function crafted(subject: Buffer[], ...attributes: Buffer[]) {
  const name = encode(SEQUENCE, ...subject);
  const info = encode(SEQUENCE, hex('020100'), name, spkiOf(signer.publicKey), encode(tagged(0), ...attributes));
  const signature = encode(0x03, hex('00'), await signer.sign(info));
  return writePem(
    'CERTIFICATE REQUEST',
    encode(SEQUENCE, info, signatureScheme(signer.publicKey).identifier, signature),
  );
}
const attribute = (oid: string, ...values: Buffer[]) => encode(SEQUENCE, encode(OID, hex(oid)), encode(SET, ...values));
const request = (...lists: Buffer[][]) =>
  attribute('2a864886f70d01090e', ...lists.map((list) => encode(SEQUENCE, ...list)));
const extension = (oid: string, ...value: Buffer[]) =>
  encode(SEQUENCE, encode(OID, hex(oid)), encode(OCTET_STRING, ...value));
const names = (uri: string) => encode(SEQUENCE, encode(0x86, Buffer.from(uri)));
const san = (uri: string) => extension('551d11', names(uri));
const rdn = (oid: string, text: string) =>
  encode(SET, encode(SEQUENCE, encode(OID, hex(oid)), encode(0x13, Buffer.from(text))));

const vet = (pem: string, copiesNames: boolean, hosts: string[] = []) =>
  vetCsr(readCsr(pem), { uris: [WEB], hosts }, { copiesNames });

describe.each([true, false])('where the upstream copies names: %s', (copies) => {
  test.each([
    ['only the ID', () => made([SAN])],
    ["Istio's blank organization", () => crafted([rdn('55040a', '')], request([san(WEB)]))],
    [
      "a leaf's usages",
      () =>
        made([
          SAN,
          'keyUsage=digitalSignature,keyEncipherment',
          'extendedKeyUsage=serverAuth,clientAuth',
          'basicConstraints=CA:FALSE',
        ]),
    ],
  ])('a CSR with %s passes', async (_what, csr) => {
    expect(vet(await csr(), copies)).toEqual({ flaw: undefined });
  });

  test.each([
    ['another ID', () => made([`subjectAltName=URI:${API}`]), /names something other/],
    [
      'the ID in another case',
      () => made([`subjectAltName=URI:${WEB.replace('web', 'WEB')}`]),
      /names something other/,
    ],
    ['the ID twice', () => made([`${SAN},URI:${WEB}`]), /names something other/],
    ['the ID as a DNS name', () => made([`subjectAltName=DNS:${WEB}`]), /names something other/],
    ['a DNS name', () => made([`${SAN},DNS:istiod.istio-system.svc`]), /names something other/],
    ['an IP address', () => made([`${SAN},IP:127.0.0.1`]), /names something other/],
    ['an e-mail address', () => made([`${SAN},email:a@example.com`]), /not a URI/],
    ['a common name', () => made([SAN], '/CN=admin'), /subject must be empty/],
    ['an organization', () => made([SAN], '/O=system:masters'), /subject must be empty/],
    ['a name after the blank one', () => crafted([rdn('55040a', ''), rdn('550403', 'admin')]), /subject must be empty/],
    ['the CA flag', () => made([SAN, 'basicConstraints=CA:TRUE']), /CA certificate/],
    ['keyCertSign', () => made([SAN, 'keyUsage=digitalSignature,keyCertSign']), /key usage/],
    ['decipherOnly', () => made([SAN, 'keyUsage=decipherOnly']), /decipherOnly/],
    ['code signing', () => made([SAN, 'extendedKeyUsage=codeSigning']), /extended key usage/],
    ['an unknown extension', () => made([SAN, '1.2.3.4=DER:0500']), /an extension other/],
    ['two lists of names', () => crafted([], request([san(WEB), san(API)])), /appears twice/],
    ['names after the names', () => crafted([], request([extension('551d11', names(WEB), names(API))])), /data after/],
    ['two extension requests', () => crafted([], request([san(WEB)]), request([san(API)])), /one extension request/],
    ['two values in one request', () => crafted([], request([san(WEB)], [san(API)])), /one extension request/],
    [
      "Microsoft's request",
      () => crafted([], attribute('2b06010401823702010e', encode(SEQUENCE, san(API)))),
      /one extension request/,
    ],
  ])('a CSR with %s is refused', async (_what, csr, message) => {
    const pem = await csr();
    expect(() => vet(pem, copies)).toThrow(
      expect.objectContaining({
        kind: 'invalid',
        reason: 'csr_not_forwardable',
        message: expect.stringMatching(message),
      }),
    );
  });

  test('approved hosts pass in any order, case and spelling', () => {
    const csr = made([`subjectAltName=critical,IP:::1,DNS:Web.Example.com,URI:${WEB}`]);
    expect(vet(csr, copies, ['web.example.com', '0:0:0:0:0:0:0:1'])).toEqual({ flaw: undefined });
  });
});

test('missing names pass only where the upstream takes them from us, and are listed otherwise', async () => {
  for (const csr of [await createCsr(signer), made([SAN])]) {
    expect(vet(csr, false, ['web.example.com'])).toEqual({ flaw: undefined });
    expect(() => vet(csr, true, ['web.example.com'])).toThrow(`must name exactly [${WEB} web.example.com]`);
  }
});

test('names that are not critical under an empty subject are noted as a flaw', () => {
  expect(vet(made([`subjectAltName=URI:${WEB}`]), true).flaw).toMatch(/not critical/);
});
