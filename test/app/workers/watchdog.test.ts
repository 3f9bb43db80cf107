import { expect, onTestFinished, test, vi } from 'vitest';
import { startWatchdog } from '../../../src/app/workers/watchdog.js';
import { MINUTE, SECOND } from '../../../src/runtime/time.js';

test('a running worker may take any time to start, and hangs once it has been silent for a minute', () => {
  vi.useFakeTimers();
  onTestFinished(() => void vi.useRealTimers());
  const hangs = [];
  const watchdog = startWatchdog(process.pid, ({ message }) => hangs.push(message));
  vi.advanceTimersByTime(2 * MINUTE);
  watchdog.heartbeat();
  vi.advanceTimersByTime(59 * SECOND);
  expect([watchdog.responsive(), hangs]).toEqual([false, []]);
  watchdog.heartbeat();
  vi.advanceTimersByTime(4 * SECOND);
  expect([watchdog.responsive(), hangs]).toEqual([true, []]);
  vi.advanceTimersByTime(MINUTE);
  expect(hangs).toEqual(['a worker did not respond for 1m, and has been killed']);
});
