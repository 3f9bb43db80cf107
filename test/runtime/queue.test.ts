import { setImmediate as tick } from 'node:timers/promises';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { fairQueue } from '../../src/runtime/queue.js';

/** A queue whose tasks end when told to. A task is named `KEY`, then optionally a part's letter, then a number. */
function harness(limits) {
  const queue = fairQueue(limits);
  const [began, running, refused, cancelled] = [[], [], {}, new Set()];
  return {
    queue,
    began,
    running,
    refused,
    cancelled,
    async add(...names) {
      for (const name of names) {
        const task = () => new Promise((end, fail) => began.push(name) && running.push({ name, end, fail }));
        queue
          .run(name[0], () => cancelled.has(name), task, /^.([a-z])/.exec(name)?.[1])
          .catch(({ reason }) => Object.assign(refused, { [name]: reason }));
      }
      await tick();
    },
    async finishAll() {
      for (; running.length > 0; await tick()) running.shift().end();
    },
  };
}

test('keys take turns, and so do the parts of one key', async () => {
  const { add, finishAll, began } = harness({ concurrency: 1, capacity: 10 });
  await add('Ax1', 'Ax2', 'Ax3', 'Ax4', 'Ay1', 'B1', 'B2');
  await finishAll();
  expect(began).toEqual(['Ax1', 'Ax2', 'B1', 'Ay1', 'B2', 'Ax3', 'Ax4']);
});

test('in a full queue the longest line gives way, and within it the longest part', async () => {
  const { add, refused, queue } = harness({ concurrency: 1, capacity: 5 });
  await add('Ax0', 'Ax1', 'Ax2', 'Ax3', 'Ax4', 'Ax5', 'Ax6', 'B1', 'Ay1');
  expect(refused).toEqual({ Ax6: 'queue_full', Ax5: 'queue_full', Ax4: 'queue_full' });
  expect(queue.waiting()).toBe(5);
});

test('among equals, a full queue refuses the newcomer', async () => {
  const { add, refused } = harness({ concurrency: 1, capacity: 2 });
  await add('A1', 'B1', 'C1', 'D1');
  expect(refused).toEqual({ D1: 'queue_full' });
});

test('a cancelled call is never run, and gives up its place when room is short', async () => {
  const { add, finishAll, began, refused, cancelled } = harness({ concurrency: 1, capacity: 2 });
  await add('A1', 'B1', 'C1');
  cancelled.add('B1').add('E1');
  await add('D1', 'E1');
  cancelled.add('C1');
  await finishAll();
  expect(began).toEqual(['A1', 'D1']);
  expect(refused).toEqual({ B1: 'cancelled', C1: 'cancelled', E1: 'cancelled' });
});

test('a key that has its share waits, and another begins at once', async () => {
  const { add, began } = harness({ concurrency: 4, share: 2, capacity: 10 });
  await add('A1', 'A2', 'A3', 'B1');
  expect(began).toEqual(['A1', 'A2', 'B1']);
});

test('whatever happens, the bounds hold, no place stays free for nothing, and every call ends once', async () => {
  const step = fc.tuple(fc.constantFrom('Ax', 'Ax', 'Ay', 'B', 'C', 'end', 'fail', 'cancel'), fc.nat(20));
  const property = fc.asyncProperty(fc.nat(5), fc.array(step, { size: 'medium' }), async (capacity, steps) => {
    const { add, finishAll, queue, began, running, refused, cancelled } = harness({
      concurrency: 3,
      share: 2,
      capacity,
    });
    const names = [];
    const waiting = () => names.filter((name) => !began.includes(name) && !(name in refused));
    const runningOf = (key) => running.filter(({ name }) => name[0] === key).length;
    for (const [what, n] of steps) {
      if (what === 'cancel') cancelled.add(names.at(-n));
      else if (what === 'end' || what === 'fail') running.splice(n % 3, 1)[0]?.[what]({});
      else await add(names[names.push(what + names.length) - 1]);
      await tick();
      expect(queue.waiting()).toBe(waiting().length);
      expect(queue.waiting()).toBeLessThanOrEqual(capacity);
      expect(running.length <= 3 && [...'ABC'].every((key) => runningOf(key) <= 2)).toBe(true);
      expect(waiting().filter((name) => running.length < 3 && runningOf(name[0]) < 2)).toEqual([]);
    }
    await finishAll();
    expect(waiting()).toEqual([]);
    expect(new Set(began).size).toBe(began.length);
  });
  await fc.assert(property, { seed: 7, numRuns: 150 });
});
