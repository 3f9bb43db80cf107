import fc from 'fast-check';
import { expect, test } from 'vitest';
import { readPem, writePem } from '../../src/pki/pem.js';
import { SEED } from '../support/pki.js';

const [first, second] = [Buffer.alloc(100, 1), Buffer.alloc(48, 2)];
const text = writePem('A', first) + writePem('B', Buffer.of(3)) + writePem('A', second);

test('what is written has lines of at most 64 characters, ends in LF and reads back', () => {
  fc.assert(
    fc.property(fc.uint8Array({ minLength: 1, maxLength: 300, size: 'max' }), (bytes) => {
      const pem = writePem('A', Buffer.from(bytes));
      expect(pem).toMatch(/^-----BEGIN A-----\n(\S{64}\n)*\S{1,64}\n-----END A-----\n$/);
      expect(readPem(pem, ['A'])).toEqual([{ label: 'A', der: Buffer.from(bytes) }]);
    }),
    { seed: SEED },
  );
});

test('blocks with other labels are passed over', () => {
  expect(readPem(text, ['A']).map(({ der }) => der)).toEqual([first, second]);
});

test('a file cut anywhere inside a block is an error, not a shorter bundle', () => {
  const lastBlock = text.lastIndexOf('-----BEGIN');
  for (let end = lastBlock + '-----B'.length; end < text.trimEnd().length; end++) {
    expect(() => readPem(text.slice(0, end), ['A']), `cut at ${end}`).toThrow('cut short');
  }
});

test('a block that has lost its first or last line is an error', () => {
  expect(() => readPem(text.replace('-----BEGIN B-----', ''), ['A'])).toThrow('cut short');
  expect(() => readPem(text.replace('-----END B-----', ''), ['A'])).toThrow('cut short');
});

test('a stray character in a block is an error, though Node would skip it', () => {
  expect(() => readPem(text.replace('AQEB', 'AQ!EB'), ['A'])).toThrow('not valid base64');
});

test('a ruler after the last block is only text', () => {
  expect(readPem(`${text}---\n${'-'.repeat(40)}\n`, ['A'])).toHaveLength(2);
});
