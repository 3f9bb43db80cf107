import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { z } from 'zod';
import { explain } from '../../src/runtime/errors.js';
import { recordsOf } from '../../src/store/records.js';
import { sqliteStore } from '../../src/store/sqlite-store.js';
import { scratch } from '../support/directory.js';

async function counters() {
  const store = await sqliteStore(join(scratch(), 'state.db'));
  onTestFinished(store.close);
  return { store, records: recordsOf(store, 'counter', z.object({ count: z.int() })) };
}

test('a record is stored with its format', async () => {
  const { store, records } = await counters();
  await records.put('a', { count: 1 });
  expect((await store.get('counter', 'a')).value).toBe('{"format":1,"count":1}');
});

test('a record in a newer format is refused, and is not overwritten', async () => {
  const { store, records } = await counters();
  const version = await store.put('counter', 'a', '{"format":2,"count":1}');
  const message =
    'cannot read the stored record counter/a: it has format 2, and this release reads 1; upgrade Castellan';
  expect(await records.get('a').catch(explain)).toBe(message);
  expect(await records.list().catch(explain)).toBe(message);
  expect(await records.update('a', () => ({ count: 0 })).catch(explain)).toBe(message);
  expect((await store.get('counter', 'a')).version).toBe(version);
});

test("a kind's upgrade steps bring each earlier format up to date, and leave other kinds at theirs", async () => {
  const { store, records } = await counters();
  const steps = [({ count }) => ({ total: count }), (fields) => ({ ...fields, unit: 'each' })];
  const tallies = recordsOf(store, 'tally', z.strictObject({ total: z.int(), unit: z.string() }), steps);
  await store.put('tally', 'first', '{"format":1,"count":1}');
  await store.put('tally', 'second', '{"format":2,"total":2}');
  expect((await tallies.list()).map(({ value }) => value)).toEqual([
    { total: 1, unit: 'each' },
    { total: 2, unit: 'each' },
  ]);

  await tallies.update('first', (tally) => ({ ...tally, total: 5 }));
  await records.put('a', { count: 1 });
  expect((await store.get('tally', 'first')).value).toBe('{"format":3,"total":5,"unit":"each"}');
  expect((await store.get('counter', 'a')).value).toBe('{"format":1,"count":1}');
});

test.each(['{"format":1,"count":"one"}', '{"format":1,"cou', 'null'])(
  'the damaged record %s is an error, and not a missing record',
  async (value) => {
    const { store, records } = await counters();
    await store.put('counter', 'a', value);
    await expect(records.get('a')).rejects.toThrow('cannot read the stored record counter/a');
  },
);

test('updates made at once all take effect', async () => {
  const { records } = await counters();
  const add = () => records.update('a', async (current) => ({ count: (current?.count ?? 0) + 1 }));
  await Promise.all(Array.from({ length: 20 }, add));
  expect((await records.get('a')).value).toEqual({ count: 20 });
});

test('an update that changes nothing writes nothing', async () => {
  const { records } = await counters();
  const written = await records.put('a', { count: 1 });
  expect(await records.update('a', (current) => current)).toEqual(written);
});
