import { setImmediate as nextTurn } from 'node:timers/promises';
import { expect, onTestFinished, test, vi } from 'vitest';
import { groupCommit } from '../../src/store/group-commit.js';
import { ledgerEntries } from '../support/ledger-contract.js';

/** The size of each commit, when one entry comes in each turn of the event loop, and a turn takes `turn` ms. */
async function commitsOf(count: number, turn: number) {
  let now = 0;
  const clock = vi.spyOn(performance, 'now').mockImplementation(() => now);
  onTestFinished(() => clock.mockRestore());
  const sizes: number[] = [];
  const record = groupCommit({ append: async ({ length }) => void sizes.push(length) });
  const committed = [];
  for (const entry of ledgerEntries(count)) {
    committed.push(record(entry));
    now += turn;
    await nextTurn();
  }
  await Promise.all(committed);
  return sizes;
}

test('a busy server gathers entries for 30 ms', async () => {
  const [first] = await commitsOf(50, 1);
  expect(first).toBeGreaterThanOrEqual(30);
  expect(first).toBeLessThan(36);
});

test('an idle server commits within a few turns, though no time has passed', async () => {
  const [first] = await commitsOf(10, 0);
  expect(first).toBeLessThanOrEqual(4);
});
