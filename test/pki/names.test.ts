import fc from 'fast-check';
import { expect, test } from 'vitest';
import { ipFromBytes, ipToBytes, parseHostName } from '../../src/pki/names.js';
import { SEED } from '../support/pki.js';

test('an IP address goes to text and back', () => {
  const octets = (length) => fc.array(fc.constantFrom(0, 0, 0, 1, 255), { minLength: length, maxLength: length });
  fc.assert(
    fc.property(fc.oneof(octets(4), octets(16)), (bytes) => {
      expect([...ipToBytes(ipFromBytes(Buffer.from(bytes)))]).toEqual(bytes);
    }),
    { seed: SEED },
  );
});

test.each(['CA.Example.org', '*.example.org', 'localhost', '10.0.0.1', '2001:DB8::1'])('%s is a host name', (name) => {
  expect(parseHostName(name)).toBe(name.toLowerCase());
});

test.each(['', 'a..b', 'a.', '-a', 'a_b', 'a:15012', 'a.*.b', 'fe80::1%eth0', 'é.org', 'a'.repeat(64), '10.0.0.256'])(
  '%j is not',
  (name) => {
    expect(() => parseHostName(name)).toThrow('neither a DNS name nor an IP address');
  },
);
