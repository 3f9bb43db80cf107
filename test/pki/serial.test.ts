import { expect, test } from 'vitest';
import { lineageFrom, lineageOfSerial, newLineage, newSerial, parseSerial } from '../../src/pki/serial.js';

test('serials are 20 octets, positive and distinct, and carry their lineage', () => {
  const lineage = newLineage();
  const serials = new Set(Array.from({ length: 2000 }, (_, i) => newSerial(i % 2 ? 0 : 2 ** 43, lineage)));
  expect(serials.size).toBe(2000);
  expect([...serials].filter((serial) => !/^[1-7][0-9a-f]{39}$/.test(serial))).toEqual([]);
  expect(new Set([...serials].map(lineageOfSerial))).toEqual(new Set([lineage]));
});

test('a lineage follows from its facts, and from where each ends', () => {
  expect(lineageFrom('ab', 'c')).toBe(lineageFrom('ab', 'c'));
  expect(lineageFrom('ab', 'c')).not.toBe(lineageFrom('a', 'bc'));
});

test.each(['0a1bff', 'A1BFF', '0x0A1BFF', 'serial=0A1BFF\n', '00:0a:1b:ff', ' 0a 1b ff'])(
  '%j is serial 0a1bff',
  (text) => {
    expect(parseSerial(text)).toBe('0a1bff');
  },
);

test.each(['', '0x', 'xyz', '-1', '1'.repeat(65)])('%j is no serial', (text) => {
  expect(() => parseSerial(text)).toThrow('not a serial number');
});
