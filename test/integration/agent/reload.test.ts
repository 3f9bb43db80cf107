import { execFileSync } from 'node:child_process';
import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { newFeed } from '../../../src/agent/identity/feed.js';
import { reloadOnChange } from '../../../src/agent/identity/reload.js';
import { scratch } from '../../support/directory.js';
import { testContext } from '../../support/embedded.js';

function start(command: string[], timeout = 60_000) {
  const stopping = new AbortController();
  const context = { ...testContext(), signal: stopping.signal };
  const feed = newFeed();
  const stop = reloadOnChange({ command, timeout }, feed, context);
  onTestFinished(() => {
    stopping.abort();
    return stop();
  });
  feed.set('first');
  return { feed, problem: () => context.problems.current().get('reload') };
}

const text = (file: string) => (existsSync(file) ? readFileSync(file, 'utf8') : '');

test('the command runs once for each change, gets its arguments as written, and does not get the token', async () => {
  vi.stubEnv('CASTELLAN_TOKEN', 'secret');
  onTestFinished(() => vi.unstubAllEnvs());
  const file = join(scratch(), 'runs');
  const { feed } = start(['sh', '-c', 'echo "$1$CASTELLAN_TOKEN" >> "$0"', file, '$HOME; `id` *']);
  await expect.poll(() => text(file)).toBe('$HOME; `id` *\n');
  feed.set('second');
  await expect.poll(() => text(file)).toBe('$HOME; `id` *\n'.repeat(2));
});

test('a failure is reported, and tried again until it works', async () => {
  const file = join(scratch(), 'up');
  const { problem } = start(['test', '-e', file]);
  await expect.poll(problem).toBe('test failed: it ended with exit code 1');
  writeFileSync(file, '');
  await expect.poll(problem).toBeUndefined();
});

test('a program that does not exist is named', async () => {
  await expect.poll(start(['/no/such/program']).problem).toMatch(/^\/no\/such\/program failed.*ENOENT/);
});

test('a command that hangs is ended, with what it started', async () => {
  const pipe = join(scratch(), 'pipe');
  execFileSync('mkfifo', [pipe]);
  const { problem } = start(['sh', '-c', '(echo started; exec sleep 600) > "$0" & wait', pipe], 1000);
  // The pipe closes only when `sleep` is gone.
  expect(await readFile(pipe, 'utf8')).toBe('started\n');
  await expect.poll(problem).toMatch(/did not end within 1s/);
});
