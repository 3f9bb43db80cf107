import { randomBytes } from 'node:crypto';
import { afterEach, describe, expect, test } from 'vitest';
import { z } from 'zod';
import { applyChanges, batchesOf } from '../../src/store/batches.js';
import { recordsOf } from '../../src/store/records.js';
import type { Store } from '../../src/store/store.js';

/**
 * What every {@link Store} must do. `provide` makes an empty place for records, such as a directory, a database or a
 * namespace, and gives a function that opens it, as each replica would.
 */
export function storeContract(name: string, provide: () => Promise<() => Promise<Store>>) {
  describe(`the ${name} store`, () => {
    const opened: Store[] = [];
    afterEach(() => Promise.all(opened.splice(0).map((store) => store.close())));

    /** Two replicas' views of one empty store. */
    async function replicas() {
      const open = await provide();
      const pair = await Promise.all([open(), open()]);
      opened.push(...pair);
      return pair;
    }

    test('starts empty', async () => {
      const [store] = await replicas();
      expect(await store.get('token', 'a')).toBeUndefined();
      expect(await store.list('token')).toEqual([]);
      expect(await store.kinds()).toEqual([]);
    });

    test('shows a write to every replica at once', async () => {
      const [one, other] = await replicas();
      const version = await one.put('token', 'a', 'first');
      expect(version).toEqual(expect.any(String));
      expect(await other.get('token', 'a')).toEqual({ name: 'a', value: 'first', version });
      expect(await other.list('token')).toEqual([{ name: 'a', value: 'first', version }]);
    });

    test('creates a record only where there is none', async () => {
      const [one, other] = await replicas();
      const version = await one.put('token', 'a', 'first');
      expect(await other.put('token', 'a', 'second')).toBeUndefined();
      expect(await other.get('token', 'a')).toEqual({ name: 'a', value: 'first', version });
    });

    test('replaces a record only at its present version', async () => {
      const [one, other] = await replicas();
      const first = await one.put('token', 'a', 'first');
      const second = await other.put('token', 'a', 'second', first);
      expect([undefined, first]).not.toContain(second);
      expect(await one.put('token', 'a', 'third', first)).toBeUndefined();
      expect(await one.get('token', 'a')).toEqual({ name: 'a', value: 'second', version: second });
    });

    test('gives a new version to a write that changes nothing', async () => {
      const [store] = await replicas();
      const first = await store.put('token', 'a', 'same');
      expect([undefined, first]).not.toContain(await store.put('token', 'a', 'same', first));
      expect(await store.put('token', 'a', 'other', first)).toBeUndefined();
    });

    test('deletes a record only at its present version', async () => {
      const [one, other] = await replicas();
      const first = await one.put('token', 'a', 'first');
      const second = await one.put('token', 'a', 'second', first);
      expect(await other.delete('token', 'a', first)).toBe(false);
      expect(await other.delete('token', 'a', second)).toBe(true);
      expect(await one.delete('token', 'a', second)).toBe(false);
      expect(await one.get('token', 'a')).toBeUndefined();
      expect(await one.kinds()).toEqual([]);
    });

    test('honours no version from before a record was deleted', async () => {
      const [store] = await replicas();
      const old = await store.put('token', 'a', 'first');
      await store.delete('token', 'a', old);
      expect(await store.put('token', 'a', 'revived', old)).toBeUndefined();
      const version = await store.put('token', 'a', 'first');
      expect(await store.put('token', 'a', 'revived', old)).toBeUndefined();
      expect(await store.delete('token', 'a', old)).toBe(false);
      expect(await store.get('token', 'a')).toEqual({ name: 'a', value: 'first', version });
    });

    test('lets exactly one of many racing writers win', async () => {
      const pair = await replicas();
      let version: string | undefined;
      for (const round of ['create', 'replace']) {
        const values = Array.from({ length: 8 }, (_, writer) => `${round} ${writer}`);
        const results = await Promise.all(values.map((value, i) => pair[i % 2].put('token', 'a', value, version)));
        expect(results.filter(Boolean)).toHaveLength(1);
        version = results.find(Boolean);
        expect(await pair[0].get('token', 'a')).toEqual({
          name: 'a',
          value: values[results.indexOf(version)],
          version,
        });
      }
    });

    test('keeps kinds apart, and names each kind once', async () => {
      const [store] = await replicas();
      await store.put('join-token', 'a', '1');
      await store.put('join-token', 'b', '2');
      await store.put('join', 'token-a', '3');
      await store.put('join', 'a', '4');
      const listed = async (kind) => (await store.list(kind)).map(({ name, value }) => `${name}=${value}`).sort();
      expect(await listed('join-token')).toEqual(['a=1', 'b=2']);
      expect(await listed('join')).toEqual(['a=4', 'token-a=3']);
      expect((await store.kinds()).sort()).toEqual(['join', 'join-token']);
    });

    test('lets a skim see every record that is asked for, once', async () => {
      const [store] = await replicas();
      const records = recordsOf(store, 'token', z.object({ note: z.string() }));
      for (const name of ['a', 'b', 'c']) await records.put(name, { note: `${name}%` });
      async function skimmed(hint = {}) {
        const notes = [];
        await records.skim((name, { note }) => notes.push(`${name}=${note}`), hint);
        return notes.sort();
      }
      expect(await skimmed()).toEqual(['a=a%', 'b=b%', 'c=c%']);
      expect(await skimmed({ containing: 'b%' })).toContain('b=b%');
      expect(await skimmed({ names: ['c', 'absent'] })).toContain('c=c%');
    });

    test("gives a kind's records in batches, in the order of their names' bytes", async () => {
      const [store] = await replicas();
      const names = ['', 'B', 'a', 'a b', 'é', '\uff5e', '😀'];
      const stored = [];
      for (const name of names.toReversed())
        stored.unshift({ name, value: '1', version: await store.put('b', name, '1') });
      for (const kind of ['a', 'c']) await store.put(kind, 'a', '2');
      const batches = [];
      for await (const batch of batchesOf(store, 'b', 3)) batches.push(batch);
      expect(batches).toEqual([stored.slice(0, 3), stored.slice(3, 6), stored.slice(6)]);
      for await (const batch of batchesOf(store, 'ab', 3)) expect.unreachable(`a batch of ${batch.length}`);
    });

    test('misses no record when each batch is deleted as it is read', async () => {
      const [store] = await replicas();
      const records = recordsOf(store, 'token', z.object({}));
      for (const name of 'abcd') await records.put(name, {});
      const deleted = [];
      for await (const batch of records.batches(2)) deleted.push(await records.deleteAll(batch));
      expect(deleted.flat()).toEqual([true, true, true, true]);
      expect(await store.kinds()).toEqual([]);
    });

    test('compares each change in a batch by itself', async () => {
      const [one, other] = await replicas();
      const versions: Record<string, string> = {};
      for (const name of 'abcde') versions[name] = await one.put('token', name, 'old');
      await one.put('machine', 'f', 'old');
      const stale = versions.d;
      versions.d = await one.put('token', 'd', 'old', stale);
      const value = '{"new":"é😀\\u0000\\""}\n';
      const made = await applyChanges(one, 'token', [
        { name: 'f', value },
        { name: 'a', value },
        { name: 'b', value, version: versions.b },
        { name: 'c', version: versions.c },
        { name: 'd', value, version: stale },
        { name: 'e', version: stale },
        { name: 'g', value, version: stale },
      ]);
      expect(made).toEqual([true, false, true, true, false, false, false]);
      const values = (await other.list('token')).map((record) => [record.name, record.value]);
      expect(Object.fromEntries(values)).toEqual({ a: 'old', b: value, d: 'old', e: 'old', f: value });
      expect(await other.put('token', 'b', 'late', versions.b)).toBeUndefined();
    });

    test('makes each change once when two replicas race with one batch, in opposite orders', async () => {
      const [one, other] = await replicas();
      async function race(changes) {
        const [first, second] = await Promise.all([
          applyChanges(one, 'token', changes),
          applyChanges(other, 'token', changes.toReversed()),
        ]);
        expect(second.toReversed()).toEqual(first.map((made) => !made));
      }
      await race(Array.from({ length: 20 }, (_, index) => ({ name: `${index}`, value: 'first' })));
      await race((await one.list('token')).map((record) => ({ ...record, value: 'second' })));
      await race((await one.list('token')).map(({ name, version }) => ({ name, version })));
      expect(await one.kinds()).toEqual([]);
    });

    test('takes any name, and tells apart names that differ only in case or punctuation', async () => {
      const [store] = await replicas();
      const longest = `spiffe://cluster.local/${randomBytes(1024).toString('hex')}`.slice(0, 2048);
      const names = ['web', 'Web', 'a/b', 'a-b', 'a.b', 'a_b', "'; DROP TABLE records; --", '%', 'é😀', longest];
      for (const name of names) expect(await store.put('revoked', name, name)).toBeDefined();
      for (const name of names) expect(await store.get('revoked', name)).toMatchObject({ name, value: name });
      expect((await store.list('revoked')).map(({ name }) => name).sort()).toEqual(names.sort());
    });

    test('gives back a value exactly as it was written', async () => {
      const [store] = await replicas();
      const value = `{ "b": "é😀\\u0000",\r\n"a": "${randomBytes(100_000).toString('hex')}" } `;
      await store.put('authority', 'a', value);
      expect((await store.get('authority', 'a'))?.value).toBe(value);
    });

    test('keeps its records when it is closed and opened again', async () => {
      const open = await provide();
      const before = await open();
      const version = await before.put('token', 'a', 'first');
      await before.close();
      const after = await open();
      opened.push(after);
      expect(await after.get('token', 'a')).toEqual({ name: 'a', value: 'first', version });
    });
  });
}
