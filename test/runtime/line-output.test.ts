import { execFileSync } from 'node:child_process';
import { closeSync, constants, openSync, readSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { lineOutput } from '../../src/runtime/line-output.js';
import { scratch } from '../support/directory.js';

test('a reader that stalls costs whole lines past the backlog, and writing goes on when it returns', async () => {
  const fifo = join(scratch(), 'pipe');
  execFileSync('mkfifo', [fifo]);
  const pipe = openSync(fifo, constants.O_RDWR | constants.O_NONBLOCK);
  let failure: unknown;
  const output = lineOutput(pipe, (cause) => {
    failure = cause;
  });
  const line = `${'x'.repeat(99_999)}\n`;
  for (let n = 0; n < 200; n++) output.write(line);
  expect(failure).toMatch('lines are being dropped');

  const chunks: string[] = [];
  const buffer = Buffer.alloc(1 << 20);
  const read = () => chunks.push(buffer.toString('latin1', 0, readSync(pipe, buffer)));
  // The pipe is full at first, and each finish() fills it again before it starts to wait.
  while (failure) {
    read();
    void output.finish();
  }
  read();
  output.write('after\n');
  read();
  await output.finish();
  closeSync(pipe);
  const lengths = new Set(
    chunks
      .join('')
      .split('\n')
      .map(({ length }) => length),
  );
  expect([...lengths]).toEqual([99_999, 'after'.length, 0]);
});
