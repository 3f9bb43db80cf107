import { expect, test } from 'vitest';
import { parseSpiffeId, parseTrustDomain, trustDomainOf } from '../../src/pki/spiffe-id.js';

test.each(['spiffe://td/a', 'spiffe://td/Ns/a.b_c-d/...', 'spiffe://td/'.padEnd(2048, 'a')])(
  'a canonical ID is kept as it is (%#)',
  (id) => {
    expect(parseSpiffeId(id)).toBe(id);
    expect(trustDomainOf(parseSpiffeId(id))).toBe('td');
  },
);

test.each([
  ...['', 'td/a', 'SPIFFE://td/a', 'https://td/a', ' spiffe://td/a', 'spiffe://td', 'spiffe:///a'],
  ...['spiffe://TD/a', 'spiffe://user@td/a', 'spiffe://td:443/a', 'spiffe://tð/a'],
  ...['/', '/a/', '//a', '/./a', '/a/..', '/a%2fb', '/a?b', '/a#b', '/a b', '/a,b', '/a@b', '/a\n', '/a\0', '/é'].map(
    (path) => `spiffe://td${path}`,
  ),
])('%j is refused, and not rewritten', (text) => {
  expect(() => parseSpiffeId(text)).toThrow(/SPIFFE ID|trust domain|path segment/);
});

test('an ID over 2,048 bytes is refused', () => {
  expect(() => parseSpiffeId('spiffe://td/'.padEnd(2049, 'a'))).toThrow('at most 2048 bytes');
});

test.each(['', 'ops@example.org', 'spiffe://td', 'Td', 'td\n', 'a'.repeat(256)])('%j is no trust domain', (text) => {
  expect(() => parseTrustDomain(text)).toThrow('must be a bare name');
});
