import { createHash, createPublicKey, webcrypto } from 'node:crypto';
import fc from 'fast-check';
import { describe, expect, test } from 'vitest';
import { createCsr } from '../../src/pki/create-csr.js';
import { MAX_CSR_BYTES, readCsr } from '../../src/pki/csr.js';
import { BIT_STRING, DerReader, encode, encodeUnsigned, hex, SEQUENCE, ZERO } from '../../src/pki/der.js';
import { PkiError } from '../../src/pki/error.js';
import { writePem } from '../../src/pki/pem.js';
import { localSigner, spkiOf } from '../../src/pki/signer.js';
import { loadX509 } from '../../src/pki/x509-library.js';
import { WEB } from '../support/castellan.js';
import { openssl } from '../support/openssl.js';
import { craftCsr, derOf, keyOf, LEAF_KEY_TYPES, opensslCsr, SEED } from '../support/pki.js';

const x509 = await loadX509();
const asPem = (der) => writePem('CERTIFICATE REQUEST', der);
const spki = (type) => spkiOf(createPublicKey(keyOf(type)));

async function peculiarCsr(type, hash, name, uris) {
  const family = { P: 'ECDSA', R: 'RSASSA-PKCS1-v1_5', E: 'Ed25519' }[type[0]];
  const algorithm = { name: family, namedCurve: type, hash };
  const pkcs8 = keyOf(type).export({ type: 'pkcs8', format: 'der' });
  const keys = {
    privateKey: await webcrypto.subtle.importKey('pkcs8', pkcs8, algorithm, false, ['sign']),
    publicKey: await webcrypto.subtle.importKey('spki', spki(type), algorithm, true, ['verify']),
  };
  const extensions = uris.length > 0 ? [new x509.SubjectAlternativeNameExtension(uris)] : [];
  const request = { name: new x509.Name(name), keys, signingAlgorithm: algorithm, extensions };
  return (await x509.Pkcs10CertificateRequestGenerator.create(request, webcrypto)).toString('pem');
}

/** The request as read, or undefined if it is refused. Any other kind of error fails the test. */
function attempt(pem) {
  try {
    return readCsr(pem);
  } catch (error) {
    if (error instanceof PkiError) return undefined;
    throw error;
  }
}

describe.each(LEAF_KEY_TYPES)('with a %s key', (type) => {
  const expected = () => ({
    spki: spki(type),
    keyType: type,
    keyHash: createHash('sha256').update(spki(type)).digest('hex'),
  });

  test("OpenSSL's requests give their key, whatever they ask for", () => {
    for (const digest of type === 'Ed25519' ? [[]] : [['-sha256'], ['-sha384'], ['-sha512']]) {
      const pem = opensslCsr(keyOf(type), ...digest, '-addext', 'basicConstraints=critical,CA:TRUE');
      expect(readCsr(pem)).toMatchObject(expected());
    }
  });

  test("@peculiar/x509's requests give their key, whatever their names", async () => {
    const hashes = fc.constantFrom('SHA-256', 'SHA-384', 'SHA-512');
    const text = fc.string({ unit: 'grapheme', maxLength: 100, size: 'max' });
    const name = fc.array(
      text.map((utf8String) => ({ O: [{ utf8String }] })),
      { maxLength: 3 },
    );
    const uris = fc.array(fc.webUrl().map((value) => ({ type: 'url', value })));
    await fc.assert(
      fc.asyncProperty(hashes, name, uris, async (...args) => {
        expect(readCsr(await peculiarCsr(type, ...args))).toMatchObject(expected());
      }),
      { seed: SEED, numRuns: 15 },
    );
  });

  test('no request survives a changed bit, or being cut short, anywhere', () => {
    const der = derOf(opensslCsr(keyOf(type)));
    const survivors = [...der.keys()].filter((at) => {
      const changed = Buffer.from(der);
      changed[at] ^= 1 << (at % 8);
      return attempt(asPem(changed)) || attempt(asPem(der.subarray(0, at)));
    });
    expect(survivors).toEqual([]);
  });

  test('a request with bytes added, dropped or replaced is refused, unless what was signed is intact', () => {
    const der = derOf(opensslCsr(keyOf(type)));
    const signed = (request) => DerReader.sequence(request).next(SEQUENCE).bytes;
    const edit = fc.tuple(fc.nat(der.length), fc.nat(4), fc.array(fc.nat(255), { maxLength: 4 }));
    fc.assert(
      fc.property(fc.array(edit, { minLength: 1, maxLength: 3 }), (edits) => {
        const bytes = [...der];
        for (const [at, dropped, added] of edits) bytes.splice(at, dropped, ...added);
        const csr = attempt(asPem(Buffer.from(bytes)));
        return !csr || signed(csr.der).equals(signed(der));
      }),
      { seed: SEED, numRuns: 400 },
    );
  });
});

test.each(['P-256', 'P-384', 'RSA-2048'])('our own %s requests satisfy OpenSSL and @peculiar/x509', async (type) => {
  const pem = await createCsr(localSigner(keyOf(type)), { uris: [WEB], hosts: ['ca.example', '::1'] });
  expect(await new x509.Pkcs10CertificateRequest(pem).verify(webcrypto)).toBe(true);
  // The subject is empty, so the names must be critical.
  expect(openssl(['req', '-noout', '-text', '-verify'], { input: pem })).toMatch(
    `Name: critical\n${' '.repeat(20)}URI:${WEB}, DNS:ca.example, IP Address:0:0:0:0:0:0:0:1`,
  );
});

function keyInfo(algorithm, key) {
  return encode(SEQUENCE, hex(algorithm), encode(BIT_STRING, ZERO, key));
}

function rsaCsr(bytes, exponent) {
  const key = encode(SEQUENCE, encodeUnsigned(Buffer.alloc(bytes, 0xff)), encodeUnsigned(hex(exponent)));
  return craftCsr({ spki: keyInfo('300d06092a864886f70d0101010500', key) });
}

const p256Csr = (point) => craftCsr({ spki: keyInfo('301306072a8648ce3d020106082a8648ce3d030107', point) });
const good = craftCsr({});

test.each([
  ['nothing', () => '', 'exactly one PEM block'],
  ['two requests', () => good + good, 'exactly one PEM block'],
  ['another label', () => good.replaceAll(' REQUEST', ''), 'exactly one PEM block'],
  ['more than 16 KiB', () => good.padEnd(MAX_CSR_BYTES + 1), 'at most 16384 bytes'],
  ['data after the request', () => asPem(Buffer.concat([derOf(good), ZERO])), 'data after'],
  ['data after the attributes', () => craftCsr({ tail: hex('a0000500') }), 'data after'],
  ['another version', () => craftCsr({ version: hex('020101') }), 'version 1'],
  ["another's key", () => craftCsr({ spki: spki('P-384') }), "not made by the CSR's key"],
  ['an empty signature', () => craftCsr({ signature: Buffer.alloc(0) }), /signature|not valid/],
  ['an algorithm for another key', () => craftCsr({ algorithm: hex('300506032b6570') }), 'must suit the key'],
  ['SHA-1', () => opensslCsr(keyOf('P-256'), '-sha1'), 'SHA-2'],
  ['RSA-PSS', () => opensslCsr(keyOf('RSA-2048'), '-sigopt', 'rsa_padding_mode:pss'), 'PKCS#1 v1.5'],
  ['P-521', () => opensslCsr(keyOf('P-521')), 'must be RSA, P-256, P-384 or Ed25519'],
  ['secp256k1', () => opensslCsr(keyOf('secp256k1')), 'must be RSA, P-256, P-384 or Ed25519'],
  ['RSA-2040', () => rsaCsr(255, '010001'), 'RSA-2040; it must have 2048 to 8192 bits'],
  ['RSA-8200', () => rsaCsr(1025, '010001'), 'RSA-8200; it must have 2048 to 8192 bits'],
  ['an RSA exponent of 1', () => rsaCsr(256, '01'), 'exponent'],
  ['an even RSA exponent', () => rsaCsr(256, '010000'), 'exponent'],
  ['a huge RSA exponent', () => rsaCsr(256, 'ff'.repeat(200)), 'exponent'],
  ['a compressed point', () => p256Csr(Buffer.alloc(33, 2)), 'uncompressed'],
  ['a point off the curve', () => p256Csr(Buffer.alloc(65, 4)), 'not valid'],
])('a request is refused for %s', (_case, make, message) => {
  expect(() => readCsr(make())).toThrow(message);
});

test.each([
  ['the neutral point', `01${'00'.repeat(31)}`],
  ['the neutral point, unreduced', `ee${'ff'.repeat(30)}7f`],
  ['a point of order 2', `ec${'ff'.repeat(30)}7f`],
  ['a point of order 4', `${'00'.repeat(31)}80`],
  ['a point of order 8', '26e8958fc2b227b045c3f489f2ef98f0d5dfac05d3c63339b13802886d53fc05'],
  ['another point of order 8', 'c7176a703d4dd84fba3c0b760d10670f2a2053fa2c39ccc64ec7fd7792ac03fa'],
])('an Ed25519 key for which anyone can sign is refused: %s', (_case, point) => {
  const ed25519 = '300506032b6570';
  const parts = { spki: keyInfo(ed25519, hex(point)), algorithm: hex(ed25519), signature: hex('01'.padEnd(128, '0')) };
  expect(() => readCsr(craftCsr(parts))).toThrow('anyone can sign');
});

test.each([
  ['CRLF', good.replaceAll('\n', '\r\n')],
  ['no final newline', good.trimEnd()],
  ["keytool's label", good.replaceAll('CERTIFICATE REQUEST', 'NEW CERTIFICATE REQUEST')],
  ['the text of `openssl req -text`', openssl(['req', '-text'], { input: good })],
  ['exactly 16 KiB', good.padEnd(MAX_CSR_BYTES)],
  ['no attributes at all', craftCsr({ tail: Buffer.alloc(0) })],
])('a request is read with %s', (_case, pem) => {
  expect(readCsr(pem).spki).toEqual(spki('P-256'));
});

test('deep nesting in the attributes is stepped over', () => {
  let nested = hex('0500');
  for (let depth = 0; depth < 2500; depth++) nested = encode(0xa0, nested);
  expect(readCsr(craftCsr({ tail: nested })).keyType).toBe('P-256');
});
