import { expect, test } from 'vitest';
import { run } from '../support/process.js';

test('signing around policy, serving an unchecked caller and an unknown reason code do not compile', async () => {
  expect(await run('node_modules/.bin/tsc', ['--project', 'test/types'])).toMatchObject({ code: 0, stdout: '' });
});
