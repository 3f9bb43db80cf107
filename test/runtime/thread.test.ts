import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { explain } from '../../src/runtime/errors.js';
import { startThread } from '../../src/runtime/thread.js';
import { scratch } from '../support/directory.js';

const SOURCE = `
  import { answerCalls, notify } from '${new URL('../../dist/src/runtime/thread.js', import.meta.url)}';
  answerCalls(() => ({
    add: (a, b) => a + b,
    hang: () => new Promise(() => {}),
    notify,
    fail() { throw new Error('outer', { cause: Object.assign(new Error('inner'), { code: 'ENOSPC' }) }); },
    fill() { for (const all = []; ; ) all.push({ size: all.length }); },
  }));`;

function started(options = {}) {
  const file = join(scratch(), 'thread.mjs');
  writeFileSync(file, SOURCE);
  const thread = startThread('the thread', file, options);
  onTestFinished(thread.close);
  return thread;
}

test('a call that waits does not hold up the next, and fails when the thread is closed', async () => {
  const { remote, close } = started();
  const hanging = remote('hang')().catch(explain);
  expect(await remote('add')(1, 2)).toBe(3);
  await close();
  expect(await hanging).toBe('the thread ended: it was stopped');
  await expect(remote('add')(1, 2)).rejects.toThrow('the thread was stopped');
});

test('an error keeps its causes and their codes, and a notice comes before the answer', async () => {
  const notices: string[] = [];
  const { remote } = started({ onNotice: (notice) => notices.push(notice) });
  await expect(remote('fail')()).rejects.toMatchObject({
    message: 'outer',
    cause: { message: 'inner', code: 'ENOSPC' },
  });
  await remote('notify')('news');
  expect(notices).toEqual(['news']);
});

test('a thread that runs out of memory fails every call under way, and the next call starts another', async () => {
  const { remote } = started({ resourceLimits: { maxOldGenerationSizeMb: 8 } });
  const failures = await Promise.all([remote('hang')(), remote('fill')()].map((call) => call.catch(explain)));
  expect(failures).toEqual(Array(2).fill(expect.stringMatching(/^the thread ended: .*out of memory/)));
  expect(await remote('add')(1, 2)).toBe(3);
});
