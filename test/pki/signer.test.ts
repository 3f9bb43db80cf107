import { createPublicKey, sign, verify } from 'node:crypto';
import { expect, test } from 'vitest';
import { hex } from '../../src/pki/der.js';
import { ecdsaToDer, ecdsaToRaw, localSigner, verifying } from '../../src/pki/signer.js';
import { keyOf } from '../support/pki.js';

const data = Buffer.from('to be signed');

test.each([
  ['leading zeros', '0000007f00000001', '300602017f020101'],
  ['top bits set', '80000000ff000000', '300e02050080000000020500ff000000'],
  ['a zero before a top bit', '0080000000800001', '300c020400800000020400800001'],
])('an ECDSA signature with %s goes between raw and DER', (_case, raw, der) => {
  expect(ecdsaToDer(hex(raw))).toEqual(hex(der));
  expect(ecdsaToRaw(hex(der), 4)).toEqual(hex(raw));
});

test("OpenSSL's raw signatures verify as DER", () => {
  const key = keyOf('P-256');
  const raws = Array.from({ length: 300 }, () => sign('sha256', data, { key, dsaEncoding: 'ieee-p1363' }));
  expect(raws.filter((raw) => !verify('sha256', data, key, ecdsaToDer(raw)))).toEqual([]);
});

test('a signature from outside the process is used only if it verifies', async () => {
  const honest = localSigner(keyOf('P-256'));
  const mixedUp = { ...honest, sign: localSigner(keyOf('P-384')).sign };
  expect(verify('sha256', data, createPublicKey(keyOf('P-256')), await verifying(honest).sign(data))).toBe(true);
  await expect(verifying(mixedUp).sign(data)).rejects.toThrow('does not verify');
});

test.each(['RSA-1024', 'P-521', 'secp256k1', 'Ed25519'])('a %s key cannot be a CA key', (type) => {
  expect(() => localSigner(keyOf(type))).toThrow(`the key is ${type}; use P-256, P-384, or RSA`);
});
