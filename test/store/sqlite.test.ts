import { mkdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { explain } from '../../src/runtime/errors.js';
import { openDatabase } from '../../src/store/sqlite-database.js';
import { sqliteLedger } from '../../src/store/sqlite-ledger.js';
import { sqliteStore } from '../../src/store/sqlite-store.js';
import { scratch } from '../support/directory.js';
import { ledgerContract } from '../support/ledger-contract.js';
import { storeContract } from '../support/store-contract.js';

const newFile = () => join(scratch(), 'data', 'test.db');
const inNewFile = (open) => async () => open.bind(undefined, newFile());

storeContract('SQLite', inNewFile(sqliteStore));
ledgerContract('SQLite', inNewFile(sqliteLedger));

const FIRST = 'CREATE TABLE t (a); INSERT INTO t VALUES (1)';
const SECOND = 'ALTER TABLE t ADD b DEFAULT 2';

async function rowsOf(file, migrations) {
  const database = await openDatabase(file, migrations);
  const rows = database.prepare('SELECT * FROM t').all();
  database.close();
  return rows;
}

test('a database is readable only by its owner', async () => {
  const file = newFile();
  await rowsOf(file, [FIRST]);
  expect(statSync(file).mode & 0o777).toBe(0o600);
});

test('an older schema is brought up to date, and keeps its rows', async () => {
  const file = newFile();
  await rowsOf(file, [FIRST]);
  expect(await rowsOf(file, [FIRST, SECOND])).toEqual([{ a: 1, b: 2 }]);
});

test('a newer schema is refused, and left as it is', async () => {
  const file = newFile();
  await rowsOf(file, [FIRST, SECOND]);
  expect(await rowsOf(file, [FIRST]).catch(explain)).toBe(
    `cannot open ${file}: its schema is version 2, and this release knows 1; upgrade Castellan`,
  );
  expect(await rowsOf(file, [FIRST, SECOND])).toEqual([{ a: 1, b: 2 }]);
});

test('a migration that fails half way changes nothing', async () => {
  const file = newFile();
  await rowsOf(file, [FIRST]);
  await expect(rowsOf(file, [FIRST, SECOND, 'NOT SQL']).catch(explain)).resolves.toMatch(/near "NOT": syntax error/);
  expect(await rowsOf(file, [FIRST])).toEqual([{ a: 1 }]);
});

test('a file that is no database is refused, and not taken for an empty store', async () => {
  const file = join(scratch(), 'state.db');
  writeFileSync(file, 'something else entirely');
  expect(await sqliteStore(file).catch(explain)).toBe(`cannot open ${file}: file is not a database`);
});

test('a file that SQLite cannot open is reported with the likely remedy', async () => {
  const file = newFile();
  // Root can open any file, whatever its mode, but not a directory.
  mkdirSync(file, { recursive: true });
  expect(await sqliteStore(file).catch(explain)).toBe(
    `cannot open ${file}; check that this user owns it: unable to open database file`,
  );
});
