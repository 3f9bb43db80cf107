import { expect, test, vi } from 'vitest';
import { trackProblems } from '../../src/runtime/problems.js';

test('a problem whose work has stopped is dropped, and only one that healed is logged as recovered', () => {
  const log = { debug: vi.fn(), info: vi.fn(), warn: vi.fn(), error: vi.fn() };
  const problems = trackProblems(log);
  problems.report('stopped', new Error('down'));
  problems.report('healed', new Error('down'));
  problems.forget('stopped');
  problems.clear('healed');
  expect(problems.current().size).toBe(0);
  expect(log.info.mock.calls).toEqual([[{ topic: 'healed' }, 'recovered']]);
});
