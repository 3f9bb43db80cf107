import { expect, test } from 'vitest';
import { lull } from '../../src/runtime/lull.js';

test('all who wait go on together, step by step', async () => {
  const steps: string[] = [];
  async function request(name: string) {
    await lull();
    steps.push(`verify ${name}`);
    await undefined;
    steps.push(`sign ${name}`);
  }
  const first = request('a');
  await new Promise(process.nextTick);
  await Promise.all([first, request('b')]);
  expect(steps).toEqual(['verify a', 'verify b', 'sign a', 'sign b']);
});

test('the wait ends even if the event loop never rests', async () => {
  let turnsLeft = 5000;
  function work() {
    Atomics.wait(new Int32Array(new SharedArrayBuffer(4)), 0, 0, 1);
    if (--turnsLeft > 0) setImmediate(work);
  }
  setImmediate(work);
  await lull();
  expect(turnsLeft).toBeGreaterThan(4900);
  turnsLeft = 0;
});
