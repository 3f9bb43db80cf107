import { afterEach, beforeEach, expect, test, vi } from 'vitest';
import { controllerOf } from '../../../src/istio/controllers/controller.js';

beforeEach(() => void vi.useFakeTimers({ toFake: ['performance'] }));
afterEach(() => void vi.useRealTimers());

function controller(repairs: Record<string, () => Promise<void>>, { basis = () => 1, active = () => true } = {}) {
  const plan = { topic: 'test', informers: [], basis, repairs: () => new Map(Object.entries(repairs)) };
  return controllerOf(plan, { active });
}

test('a repair that another writer keeps undoing is made ever less often, until what is wanted changes', async () => {
  const repair = vi.fn(async () => {});
  let basis = 1;
  const { sync } = controller({ 'a/b': repair }, { basis: () => basis });
  for (let second = 0; second < 60; second++, vi.advanceTimersByTime(1000)) await sync();
  expect(repair).toHaveBeenCalledTimes(8);
  basis = 2;
  await sync();
  expect(repair).toHaveBeenCalledTimes(9);
});

test('a failing repair is reported for as long as it is needed, and holds up no other', async () => {
  const other = vi.fn(async () => {});
  const repairs = { 'a/bad': () => Promise.reject(new Error('quota')), 'b/good': other };
  const { sync } = controller(repairs);
  await expect(sync()).rejects.toThrow('cannot keep a/bad up to date');
  await expect(sync()).rejects.toMatchObject({ cause: { message: 'quota' } });
  expect(other).toHaveBeenCalledOnce();
  delete repairs['a/bad'];
  await expect(sync()).resolves.toBeUndefined();
});

test('a replica that stops leading begins no further repair', async () => {
  let made = 0;
  const repairs = Object.fromEntries(Array.from({ length: 20 }, (_, n) => [`a/${n}`, async () => void made++]));
  await controller(repairs, { active: () => made < 5 }).sync();
  expect(made).toBe(5);
});
