import { beforeEach, expect, test, vi } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import * as log from '../../src/runtime/log.js';
import { readDuration } from '../../src/runtime/settings.js';
import { MINUTE } from '../../src/runtime/time.js';

const warn = vi.fn();
vi.spyOn(log, 'createLog').mockReturnValue({ warn });
beforeEach(() => void warn.mockClear());

test('3M is three minutes, with one warning however often it is read', () => {
  expect([readDuration('3M'), readDuration('3M')]).toEqual([3 * MINUTE, 3 * MINUTE]);
  expect(warn.mock.calls).toEqual([[expect.stringContaining('in the duration 3M, M is read as minutes')]]);
});

test('a configuration gets the warning too', () => {
  loadConfig({ ledger: { retention: '1Y6M' } });
  expect(warn.mock.calls).toEqual([[expect.stringContaining('1Y6M')]]);
});

test.each(['3m', '1H30M', '5M30S', '1500MS', '7D'])('%s cannot mean months, and gets no warning', (text) => {
  readDuration(text);
  expect(warn).not.toHaveBeenCalled();
});
