import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { mirror } from '../../../src/admin/backup/mirror.js';
import { readRecords } from '../../../src/admin/backup/snapshot.js';
import { sqliteStore } from '../../../src/store/sqlite-store.js';
import { scratch } from '../../support/directory.js';

/** From words such as `kind/name=value`. */
async function* records(words: string) {
  for (const [, kind, name, value] of words.matchAll(/(\w+)\/(\w+)=(\w+)/g)) yield { kind, name, value };
}

async function storeWith(words: string) {
  const store = await sqliteStore(join(scratch(), 'state.db'));
  onTestFinished(store.close);
  for await (const { kind, name, value } of records(words)) await store.put(kind, name, value);
  return store;
}

test.each([
  ['nothing', '', 'a/1=x b/1=x'],
  ['records that are not wanted', 'a/0=x a/2=x b/1=x d/1=x', 'a/1=x c/1=x'],
  ['other values', 'a/1=old a/2=x', 'a/1=new a/2=x'],
  ['records that come in another order', 'a/1=x a/2=x a/3=x b/1=x', 'a/3=x a/1=x b/1=x a/2=y'],
])('a store that held %s ends with only what is wanted', async (_name, left, wanted) => {
  const store = await storeWith(left);
  expect(await mirror(store, records(wanted))).toBe(true);
  const found = [];
  for await (const { kind, name, value } of readRecords(store)) found.push(`${kind}/${name}=${value}`);
  expect(found).toEqual(wanted.split(' ').sort());
});

test.each([
  ['lost', (changes) => changes.slice(1)],
  ['altered', (changes) => changes.with(0, { ...changes[0], value: 'other' })],
  ['joined by another', (changes) => [...changes, { name: '3', value: 'x' }]],
])('a write that is %s is noticed', async (_name, distort) => {
  const store = await storeWith('');
  const apply = (kind, changes) => store.apply(kind, distort(changes));
  expect(await mirror({ ...store, apply }, records('a/1=x a/2=x'))).toBe(false);
});
