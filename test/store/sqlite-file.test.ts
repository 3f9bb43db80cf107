import { closeSync, openSync, readdirSync, renameSync, rmSync, statSync, truncateSync, writeSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { explain } from '../../src/runtime/errors.js';
import { sqliteLedger } from '../../src/store/sqlite-ledger.js';
import { sqliteStore } from '../../src/store/sqlite-store.js';
import { scratch } from '../support/directory.js';
import { ledgerEntry } from '../support/ledger-contract.js';

async function storeWith(name: string, file = join(scratch(), 'data', 'state.db')) {
  const losses: string[] = [];
  const store = await sqliteStore(file, (what) => losses.push(what));
  onTestFinished(store.close);
  await store.put('kind', name, 'value');
  return { file, store, losses };
}

async function namesAt(file: string) {
  const store = await sqliteStore(file);
  return (await store.list('kind').finally(store.close)).map(({ name }) => name);
}

test.each([
  ['the file is removed', 'removed', (file) => rmSync(file)],
  ['its directory is removed', 'removed', (file) => rmSync(dirname(file), { recursive: true })],
  ['the file is emptied', 'emptied', (file) => truncateSync(file)],
])('when %s, the next call writes it back and tells of it once', async (_case, what, damage) => {
  const { file, store, losses } = await storeWith('before');
  damage(file);
  await store.put('kind', 'since', 'value');
  await store.kinds();

  expect(losses).toEqual([`${file} was ${what} while in use; it has been written back`]);
  expect(await namesAt(file)).toEqual(['before', 'since']);
  expect(statSync(file).mode & 0o777).toBe(0o600);
  expect(readdirSync(dirname(file)).sort()).toEqual(['state.db', 'state.db-shm', 'state.db-wal']);
});

test('a file that is replaced is followed, and the write-ahead log of the old one is not replayed into it', async () => {
  const { file, store, losses } = await storeWith('before');
  const other = await storeWith('other');
  await other.store.close();
  renameSync(other.file, file);

  expect((await store.list('kind')).map(({ name }) => name)).toEqual(['other']);
  expect(losses).toEqual([expect.stringContaining('was replaced while in use')]);
  expect(await namesAt(file)).toEqual(['other']);
});

test('two connections that lose one file end up on the same new one', async () => {
  const a = await storeWith('a');
  const b = await storeWith('b', a.file);
  rmSync(a.file);
  await a.store.put('kind', 'c', 'value');
  await b.store.put('kind', 'd', 'value');
  expect((await a.store.list('kind')).map(({ name }) => name)).toEqual(['a', 'b', 'c', 'd']);
});

test('a probe leaves no entry, and a damaged page is found though no query has met it', async () => {
  const file = join(scratch(), 'ledger.db');
  const ledger = await sqliteLedger(file);
  await ledger.append(Array.from({ length: 500 }, (_, n) => ledgerEntry(n)));
  await ledger.probe();
  await ledger.verify();
  expect(await ledger.find({ limit: 1000 })).toHaveLength(500);
  await ledger.close();

  const descriptor = openSync(file, 'r+');
  writeSync(descriptor, Buffer.alloc(4096, 0xff), 0, 4096, 10 * 4096);
  closeSync(descriptor);
  const damaged = await sqliteLedger(file);
  onTestFinished(damaged.close);
  expect(await damaged.verify().catch(explain)).toContain(`${file} is damaged; restore it from a backup`);
});
