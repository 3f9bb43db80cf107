import * as asn1js from 'asn1js';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { DerReader, encode, encodeUnsigned, hex, OCTET_STRING } from '../../src/pki/der.js';
import { SEED } from '../support/pki.js';

test.each([0, 1, 127, 128, 255, 256, 65_535, 65_536])('%i octets encode as asn1js has them, and read back', (size) => {
  const content = Buffer.alloc(size, 7);
  const der = encode(OCTET_STRING, content);
  expect(der.equals(Buffer.from(new asn1js.OctetString({ valueHex: content }).toBER()))).toBe(true);
  expect(new DerReader(der).next(OCTET_STRING).content.equals(content)).toBe(true);
});

test('an integer encodes as asn1js has it, however its magnitude is padded', () => {
  fc.assert(
    fc.property(fc.bigInt({ min: 0n, max: 2n ** 200n }), (n) => {
      const der = encodeUnsigned(hex(n.toString(16).padStart(64, '0')));
      expect(der).toEqual(Buffer.from(asn1js.Integer.fromBigInt(n).toBER()));
      expect(BigInt(`0x${new DerReader(der).unsigned().toString('hex')}`)).toBe(n);
    }),
    { seed: SEED },
  );
});

test.each([
  ['an indefinite length', '02800000', 'length is unusable'],
  ['a padded length', '02810101', 'length is padded'],
  ['a length of four octets', '0284ffffffff', 'length is unusable'],
  ['a length past the end', '020501', 'cut short'],
  ['no length', '02', 'cut short'],
  ['another type', '040101', 'wrong type'],
  ['an empty integer', '0200', 'empty or negative'],
  ['a negative integer', '020180', 'empty or negative'],
  ['a padded integer', '02020001', 'integer is padded'],
])('%s is refused', (_case, bytes, message) => {
  expect(() => new DerReader(hex(bytes)).unsigned()).toThrow(message);
});

test('a tag of several octets, and a bit string that is not whole octets, are refused', () => {
  expect(() => new DerReader(hex('1f810100')).any()).toThrow('several octets');
  expect(() => new DerReader(hex('03020180')).bits()).toThrow('whole octets');
});
