import { expect, test, vi } from 'vitest';
import { inSlices, mapInSlices, SLICE, sortInSlices } from '../../src/runtime/slices.js';
import { countPerTurn } from '../support/turns.js';

const numbers = (length) => Array.from({ length }, (_, n) => n);

test('a slice ends after so many items, however quick they are', async () => {
  const now = vi.spyOn(performance, 'now').mockReturnValue(0);
  const seen = await countPerTurn((count) => mapInSlices(numbers(1200), () => count()));
  now.mockRestore();
  expect(seen).toEqual({ total: 1200, most: SLICE.items });
});

test('a slice of slow items ends sooner', async () => {
  let time = 0;
  const now = vi.spyOn(performance, 'now').mockImplementation(() => time);
  const seen = await countPerTurn((count) =>
    mapInSlices(numbers(20), () => {
      time += SLICE.time / 2 + 0.1;
      count();
    }),
  );
  now.mockRestore();
  expect(seen).toEqual({ total: 20, most: 2 });
});

test('time spent waiting for the next item does not end a slice', async () => {
  let time = 0;
  const now = vi.spyOn(performance, 'now').mockImplementation(() => time);
  async function* arriving() {
    for (const n of numbers(20)) {
      time += 2 * SLICE.time;
      yield n;
    }
  }
  const seen = await countPerTurn(async (count) => {
    for await (const _ of inSlices(arriving())) count();
  });
  now.mockRestore();
  expect(seen).toEqual({ total: 20, most: 20 });
});

test.each([0, 1, 1000, 1001, 20_011])('%i items are sorted as toSorted does, ties and all', async (length) => {
  const items = numbers(length).map((n) => [(n * 7919) % 101, n]);
  const byKey = (a, b) => a[0] - b[0];
  let sorted: number[][] = [];
  const { most } = await countPerTurn(async (count) => {
    sorted = await sortInSlices(items, (a, b) => {
      count();
      return byKey(a, b);
    });
  });
  expect(sorted.join()).toBe(items.toSorted(byKey).join());
  expect(most).toBeLessThan(30 * SLICE.items);
});
