import { afterEach, expect, it, vi } from 'vitest';
import { isNetworkError, outsideCalls } from '../../src/runtime/outside.js';

afterEach(() => void vi.useRealTimers());

const reset = Object.assign(new Error('reset'), { code: 'ECONNRESET' });
const never = () => new Promise<never>(() => {});

it('tries a passing failure again, but only so often', async () => {
  const call = outsideCalls('it', { pause: 1, transient: isNetworkError });
  expect(await call(vi.fn().mockRejectedValueOnce(reset).mockResolvedValue('done'))).toBe('done');
  const failing = vi.fn().mockRejectedValue(reset);
  await expect(call(failing)).rejects.toBe(reset);
  expect(failing).toHaveBeenCalledTimes(3);
});

it('does not repeat a refusal, or a call that must happen once', async () => {
  const call = outsideCalls('it', { pause: 1, transient: isNetworkError });
  const refused = vi.fn().mockRejectedValue(new Error('no'));
  const single = vi.fn().mockRejectedValue(reset);
  await expect(call(refused)).rejects.toThrow('no');
  await expect(call(single, { attempts: 1 })).rejects.toBe(reset);
  expect([refused.mock.calls.length, single.mock.calls.length]).toEqual([1, 1]);
});

it('aborts a call that hangs, and gives its turn to the next', async () => {
  vi.useFakeTimers();
  const call = outsideCalls('the HSM', { concurrency: 1, attempts: 1, timeout: 1000 });
  const hanging = vi.fn((_: AbortSignal) => never());
  const skipped = vi.fn(never);
  const calls = Promise.allSettled([
    call(hanging),
    call(skipped, { timeout: 500 }),
    call(async () => 'done', { timeout: 2000 }),
  ]);
  await vi.advanceTimersByTimeAsync(1000);
  expect(await calls).toMatchObject([
    { reason: { message: 'the HSM did not answer within 1s' } },
    { reason: { message: 'the HSM did not answer within 500ms' } },
    { value: 'done' },
  ]);
  expect(hanging.mock.calls[0]?.[0].aborted).toBe(true);
  expect(skipped).not.toHaveBeenCalled();
});

it('runs no more calls at once than it is allowed', async () => {
  const call = outsideCalls('it', { concurrency: 3, timeout: 60_000 });
  let [running, most] = [0, 0];
  async function task() {
    most = Math.max(most, ++running);
    await new Promise(setImmediate);
    running--;
  }
  await Promise.all(Array.from({ length: 50 }, () => call(task)));
  expect(most).toBe(3);
});

it('gives a call its whole timeout, however long it waited for its turn', async () => {
  vi.useFakeTimers();
  const call = outsideCalls('it', { concurrency: 1, attempts: 1, timeout: 1000 });
  const slow = () => new Promise((resolve) => setTimeout(resolve, 900, 'done'));
  const calls = Promise.all([call(slow), call(slow)]);
  await vi.advanceTimersByTimeAsync(1800);
  expect(await calls).toEqual(['done', 'done']);
});
