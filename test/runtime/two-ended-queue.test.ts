import fc from 'fast-check';
import { expect, test } from 'vitest';
import { twoEndedQueue } from '../../src/runtime/two-ended-queue.js';

const take = (queue, count, mayServe = () => true) =>
  Array.from({ length: count }, () => queue.take(mayServe)).filter((item) => item !== undefined);

test.each([
  ['one key', () => 'gateway'],
  ['a key each', (item) => `pod ${item}`],
])('the oldest and the newest go by turns, with %s', (_name, keyOf) => {
  const queue = twoEndedQueue();
  for (const item of [1, 2, 3, 4, 5]) queue.add(keyOf(item), item);
  expect(take(queue, 9)).toEqual([1, 5, 2, 4, 3]);
  expect(queue.size()).toBe(0);
});

test('a key that keeps adding does not hold up another', () => {
  const queue = twoEndedQueue();
  for (let n = 0; n < 200; n++) queue.add(n === 100 ? 'probe' : 'flood', n);
  expect(take(queue, 3)).toContain(100);
});

test('a newcomer does not wait for a crowd whose keys have several items each', () => {
  const queue = twoEndedQueue();
  for (let n = 0; n < 200; n++) queue.add(`node ${n % 100}`, n);
  queue.add('probe', 'probe');
  expect(take(queue, 2)).toEqual([0, 'probe']);
});

test('an item that is removed is not served', () => {
  const queue = twoEndedQueue();
  for (const item of [1, 2, 3]) queue.add(`pod ${item}`, item);
  expect([queue.remove(3), queue.remove(1), queue.remove(1), queue.size()]).toEqual([true, true, false, 1]);
  expect(take(queue, 3)).toEqual([2]);
});

test('a key that may not be served keeps its items', () => {
  const queue = twoEndedQueue();
  for (const item of ['a1', 'b1', 'c1', 'a2']) queue.add(item[0], item);
  expect(take(queue, 4, (key) => key !== 'a')).toEqual(['b1', 'c1']);
  expect(take(queue, 4)).toEqual(['a1', 'a2']);
});

test('every item comes out once', () => {
  const steps = fc.array(fc.oneof(fc.constantFrom('a', 'b', 'c'), fc.nat(3)), { maxLength: 60 });
  const property = fc.property(steps, (all) => {
    const [queue, added, taken] = [twoEndedQueue(), [], []];
    for (const [n, step] of all.entries()) {
      if (typeof step === 'number') taken.push(...take(queue, step));
      else queue.add(step, added[added.push(n) - 1]);
      expect(queue.size()).toBe(added.length - taken.length);
    }
    expect([...taken, ...take(queue, all.length)].sort((a, b) => a - b)).toEqual(added);
  });
  fc.assert(property, { seed: 1 });
});
