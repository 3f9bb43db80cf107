import { expect, test } from 'vitest';
import { type Damage, runSchedule, type Sabotage } from './model.js';

const SEEDS = Array.from({ length: Number(process.env.SCHEDULES ?? 12) }, (_, index) => index + 1);

test('every unexpired leaf chains to the roots that came with every other, after every step', async () => {
  const events = new Set();
  for (const seed of SEEDS) {
    const { breach, seen } = await runSchedule(seed);
    expect(breach).toBeUndefined();
    for (const event of Object.keys(seen)) events.add(event);
  }
  expect([...events].sort()).toEqual([
    'abort to retiring',
    'abort to stable',
    'finish to stable',
    'issued',
    'issued while cut off',
    'issued while stale',
    'job died',
    'start to publishing',
    'switch to retiring',
  ]);
}, 600_000);

const noWaitIn = (phase): Sabotage => ({
  job: (record) => (record.phase === phase ? { ...record, waitUntil: 0 } : record),
});

test.each<[string, Sabotage]>([
  ['the wait before the switch', noWaitIn('publishing')],
  ['the wait before the old root is dropped', noWaitIn('retiring')],
  ['the horizon clamp', { replica: (record) => ({ ...record, horizon: Number.MAX_SAFE_INTEGER }) }],
])('the model finds a breach without %s', async (_safeguard, sabotage) => {
  let breach: string | undefined;
  for (const seed of SEEDS) breach ??= (await runSchedule(seed, sabotage)).breach;
  expect(breach).toMatch(/does not chain to the roots that came with another$/);
});

async function eventsUnder(damage: Damage) {
  const events = new Set();
  for (const seed of SEEDS.slice(0, SEEDS.length / 2)) {
    const { breach, seen } = await runSchedule(seed, {}, damage);
    expect(breach).toBeUndefined();
    for (const event of Object.keys(seen)) events.add(event);
  }
  return [...events];
}

test('that holds too when the store is emptied or rolled back while a good replica lives, and no fork comes of it', async () => {
  const events = await eventsUnder('repaired');
  expect(events).toEqual(expect.arrayContaining(['emptied', 'rolled back', 'switch to retiring', 'finish to stable']));
  expect(events).not.toContain('fork');
});

test('among forks and emergencies no replica goes back, trusts a dropped root again, or overwrites a fork', async () => {
  expect(await eventsUnder('forks')).toEqual(
    expect.arrayContaining(['emptied', 'rolled back', 'emergency', 'fork', 'issued at a fork']),
  );
});

test('the model finds a breach when replicas believe whatever the store says', async () => {
  let breach: string | undefined;
  for (const seed of SEEDS) breach ??= (await runSchedule(seed, { forgetful: true }, 'repaired')).breach;
  expect(breach).toMatch(/a replica went back$/);
});
