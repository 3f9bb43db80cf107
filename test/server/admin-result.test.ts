import { expect, test } from 'vitest';
import { AdminResponse } from '../../src/generated/castellan/v1/admin.js';
import { SLICE } from '../../src/runtime/slices.js';
import { encodeResult } from '../../src/server/admin-result.js';
import { countPerTurn } from '../support/turns.js';

test.each([
  ['null', null],
  ['text beyond ASCII', 'a "é" 🔑 \ud800'],
  ['empty collections', { list: [], fields: {} }],
  ['gaps in an array', [1, undefined, { a: [2] }, new Date(0)]],
  ['nested objects', { absent: undefined, 'a"b': [{ id: 'a' }], nested: { at: new Date(0), none: null } }],
  ['a long list', Array.from({ length: 3000 }, (_, n) => ({ n }))],
])('a result with %s is encoded as the generated code would', async (_, result) => {
  const expected = AdminResponse.encode({ result: JSON.stringify(result), failure: undefined }).finish();
  expect((await encodeResult(result)).toString('hex')).toBe(Buffer.from(expected).toString('hex'));
});

test('a long list within an object is encoded in slices', async () => {
  const { total, most } = await countPerTurn((count) =>
    encodeResult({ rows: Array.from({ length: 1200 }, () => ({ toJSON: () => count() ?? 0 })) }),
  );
  expect(total).toBe(1200);
  // The item that ends a slice has been made by then.
  expect(most).toBeLessThanOrEqual(SLICE.items + 1);
});
