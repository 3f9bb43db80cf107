import { expect, onTestFinished, test, vi } from 'vitest';
import { retryDelay, timeToRenewal, timeToRenewalOnResume } from '../../../src/agent/identity/timing.js';
import { schedule } from '../../../src/runtime/schedule.js';
import { DAY, HOUR, MINUTE, SECOND } from '../../../src/runtime/time.js';
import { movableClock } from '../../support/embedded.js';
import { testScheduler } from '../../support/scheduler.js';

const day = { notBefore: 0, notAfter: DAY };

/** What `draw` gives at the two ends of chance. */
function range(draw: () => number) {
  return [0, 1].map((chance) => {
    const random = vi.spyOn(Math, 'random').mockReturnValue(chance);
    const value = Math.round(draw());
    random.mockRestore();
    return value;
  });
}
const aboutHalf = (duration: number) => [0.45, 0.55].map((share) => Math.round(share * duration));

test.each([
  ['a fresh certificate', day, 0, DAY],
  ['one that an upstream backdated', { notBefore: -HOUR, notAfter: 10 * SECOND }, 0, 10 * SECOND],
  ['one seen by a clock that is far behind', day, -365 * DAY, DAY],
  ['one seen by a clock that is far ahead', day, 365 * DAY, DAY],
])('%s is renewed at about half its life', (_name, validity, now, life) => {
  expect(range(() => timeToRenewal(validity, now))).toEqual(aboutHalf(life));
});

test('a certificate found on disk keeps its schedule, unless it is overdue or seems to be from the future', () => {
  expect(range(() => timeToRenewalOnResume(day, HOUR) + HOUR)).toEqual(aboutHalf(DAY));
  expect([14 * HOUR, 9 * DAY, -HOUR].map((now) => timeToRenewalOnResume(day, now))).toEqual([0, 0, 0]);
});

test('the pause after a failure doubles, up to a minute or a tenth of the lifetime', () => {
  expect([1, 2, 3, 5000].map((failures) => range(() => retryDelay(failures, day)))).toEqual([
    [500, 250],
    [1000, 500],
    [2000, 1000],
    [MINUTE, MINUTE / 2],
  ]);
  expect(range(() => retryDelay(9, { notBefore: 0, notAfter: 20 * SECOND }))).toEqual([2000, 1000]);
});

test('a wait longer than any timer ends when the clock says so, or when the clock is set back', async () => {
  const [clock, repeat] = [movableClock(), testScheduler({ timers: false })];
  const task = vi.fn(async () => 100 * DAY);
  onTestFinished(schedule({ clock, repeat }, 100 * DAY, task));
  await repeat.tick();
  expect(task).not.toHaveBeenCalled();
  clock.advance(100 * DAY);
  await repeat.tick();
  expect(task).toHaveBeenCalledTimes(1);
  clock.advance(-HOUR);
  await repeat.tick();
  expect(task).toHaveBeenCalledTimes(2);
});
