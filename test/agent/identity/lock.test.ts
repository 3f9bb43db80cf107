import { mkdirSync, readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { lockDirectory } from '../../../src/agent/identity/lock.js';
import { scratch } from '../../support/directory.js';

const BUSY = 'another castellan agent or enroll is working there';

test('of several that start together, no two get the lock', async () => {
  const directory = scratch();
  const results = await Promise.allSettled(Array.from({ length: 4 }, () => lockDirectory(directory)));
  const unlocks = results.flatMap((result) => (result.status === 'fulfilled' ? [result.value] : []));
  expect(unlocks).toHaveLength(1);
  for (const result of results) if (result.status === 'rejected') expect(result.reason.message).toContain(BUSY);
  unlocks[0]();
  expect(readdirSync(directory)).toEqual(['.lock']);
});

test("a directory whose path is too long for a socket's address is locked all the same", async () => {
  const directory = join(scratch(), 'd'.repeat(200));
  mkdirSync(directory);
  const unlock = await lockDirectory(directory);
  await expect(lockDirectory(directory)).rejects.toThrow(BUSY);
  unlock();
  (await lockDirectory(directory))();
});
