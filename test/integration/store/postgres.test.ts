import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { createJoinToken } from '../../../src/enrolment/join-tokens.js';
import { explain } from '../../../src/runtime/errors.js';
import { openDatabase } from '../../../src/store/postgres-database.js';
import { postgresLedger } from '../../../src/store/postgres-ledger.js';
import { postgresStore } from '../../../src/store/postgres-store.js';
import { castellan, WEB, writeConfig } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { openTestCore, startEmbedded } from '../../support/embedded.js';
import { ledgerContract, ledgerEntries, wholeLedger } from '../../support/ledger-contract.js';
import { POSTGRES_PASSWORD, type Postgres, sql, startPostgres } from '../../support/postgres.js';
import { startRelay } from '../../support/relay.js';
import { storeContract } from '../../support/store-contract.js';

let postgres: Postgres;
beforeAll(async () => {
  // Defaults that a session has to override.
  postgres = await startPostgres([
    'fsync = off',
    'synchronous_commit = off',
    "default_transaction_isolation = 'repeatable read'",
  ]);
});
afterAll(() => postgres.stop());

const inNewDatabase = (open) => async () => {
  const url = await postgres.database();
  return () => open(() => url);
};

storeContract('PostgreSQL', inNewDatabase(postgresStore));
ledgerContract('PostgreSQL', inNewDatabase(postgresLedger));

const FIRST = 'CREATE TABLE t (a integer); INSERT INTO t VALUES (1)';
const SECOND = 'ALTER TABLE t ADD b integer DEFAULT 2';

async function rowsOf(url, migrations, query = 'SELECT * FROM t') {
  const database = await openDatabase(() => url, { name: 'test', migrations });
  return database.query(query).finally(database.close);
}

test('replicas that start at once apply each migration once', async () => {
  const url = await postgres.database();
  const together = (migrations) => Promise.all(Array.from({ length: 6 }, () => rowsOf(url, migrations)));
  expect(await together([FIRST])).toEqual(Array(6).fill([{ a: 1 }]));
  expect(await together([FIRST, SECOND])).toEqual(Array(6).fill([{ a: 1, b: 2 }]));
});

test('a newer schema is refused, and a migration that fails changes nothing', async () => {
  const url = await postgres.database();
  await rowsOf(url, [FIRST, SECOND]);
  expect(await rowsOf(url, [FIRST]).catch(explain)).toMatch(
    'its schema is version 2, and this release knows 1; upgrade Castellan',
  );
  await expect(rowsOf(url, [FIRST, SECOND, 'DELETE FROM t', 'NOT SQL']).catch(explain)).resolves.toMatch(
    /syntax error at or near "NOT"/,
  );
  expect(await rowsOf(url, [FIRST, SECOND])).toEqual([{ a: 1, b: 2 }]);
});

test('commits wait for the disk, whatever the default of the server', async () => {
  expect(await rowsOf(await postgres.database(), [], 'SHOW synchronous_commit')).toEqual([
    { synchronous_commit: 'on' },
  ]);
});

test('a search by serial reads only its own rows, even before the table has been analysed', async () => {
  const url = await postgres.database();
  const ledger = await postgresLedger(() => url);
  await sql(url, 'ALTER TABLE castellan_certificates SET (autovacuum_enabled = off)');
  const entries = ledgerEntries(10_000);
  await ledger.append(entries);
  const serials = entries.slice(0, 1000).map(({ serial }) => serial);
  expect(await ledger.find({ serial: serials[0], limit: 1 })).toHaveLength(1);
  expect(await ledger.find({ serials, limit: 5000 })).toHaveLength(1000);
  // A session hands in its counts when it ends.
  await ledger.close();
  const read = `SELECT seq_tup_read + idx_tup_fetch AS rows FROM pg_stat_user_tables WHERE relname LIKE '%certificates'`;
  await expect.poll(() => sql(url, read)).toEqual([{ rows: '1001' }]);
});

test('a scan reads each row once, even before the table has been analysed', async () => {
  const url = await postgres.database();
  const ledger = await postgresLedger(() => url);
  await sql(url, 'ALTER TABLE castellan_certificates SET (autovacuum_enabled = off)');
  await ledger.append(ledgerEntries(10_000));
  expect(await wholeLedger(ledger)).toHaveLength(10_000);
  await ledger.close();
  const read = `SELECT seq_tup_read + idx_tup_fetch AS rows FROM pg_stat_user_tables WHERE relname LIKE '%certificates'`;
  // One more finds the last position.
  await expect.poll(() => sql(url, read)).toEqual([{ rows: '10001' }]);
});

test('calls fail while the network loses everything, and work again once it does not', async () => {
  const relay = await startRelay(postgres.port);
  const url = (await postgres.database()).replace(`:${postgres.port}/`, `:${relay.port}/`);
  const store = await postgresStore(() => url);
  onTestFinished(store.close);
  await store.put('token', 'a', 'first');
  relay.lose(true);
  // One has an open connection, some must connect, and the rest wait for the pool.
  const failures = await Promise.all(Array.from({ length: 8 }, () => store.get('token', 'a').catch(explain)));
  for (const failure of failures) expect(failure).toMatch(/^cannot use the PostgreSQL database.*timeout/);
  relay.lose(false);
  await expect.poll(() => store.get('token', 'a')).toMatchObject({ value: 'first' });
});

test('a changed password is picked up without a restart', async () => {
  const owner = await postgres.database();
  await sql(owner, `CREATE ROLE changing LOGIN SUPERUSER PASSWORD 'one'`);
  const urlWith = (password) => owner.replace(`castellan:${POSTGRES_PASSWORD}`, `changing:${password}`);
  const file = join(scratch({ url: `\uFEFF${urlWith('one')}\r\n` }), 'url');
  const { store } = await openTestCore({ store: { type: 'postgres', url: { file } } });
  await sql(owner, `ALTER ROLE changing PASSWORD 'p@ss/two'`);
  await sql(owner, `SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'changing'`);
  await expect.poll(() => store.kinds().catch(explain)).toMatch('password authentication failed');
  writeFileSync(file, urlWith('p%40ss%2Ftwo'));
  await expect.poll(() => store.kinds()).toEqual([]);
});

test('replicas that start at once share one root and one ledger, and a token is spent on only one', async () => {
  const settings = {
    store: { type: 'postgres', url: await postgres.database() },
    keystore: { type: 'file', directory: scratch() },
  };
  const replicas = await Promise.all([1, 2, 3].map(() => startEmbedded(settings)));
  expect(new Set(replicas.map((replica) => replica.roots())).size).toBe(1);

  const { store, ledger } = await openTestCore(settings);
  const terms = { id: WEB, pins: ['00'.repeat(32)], createdAt: 0, expiresAt: Date.now() + 3_600_000, uses: 1 };
  const token = await createJoinToken(store, terms);
  const outcomes = await Promise.all(replicas.map((replica) => replica.request({ token }).catch((error) => error)));
  expect(outcomes.map(({ reason }) => reason).sort()).toEqual(['token_spent', 'token_spent', undefined]);
  const { chain } = outcomes.find(({ reason }) => !reason);
  expect(await ledger.find({ limit: 10 })).toMatchObject([{ serial: chain[0].serial, id: WEB }]);
  await Promise.all(replicas.map((replica) => replica.stop()));
});

test.each([
  ['a wrong password', 1, 'password authentication failed', (url) => url.replace('@', '-wrong@')],
  ['a bare slash in the password', 2, 'percent-encode', (url) => url.replace('castellan:', 'castellan:1/')],
  ['a bad port', 2, 'store.url cannot be used', (url) => url.replace(/:\d+\//, ':port/')],
  ['keywords in place of a URL', 2, 'is not of the form', () => `host=127.0.0.1 password=${POSTGRES_PASSWORD}`],
])('%s stops the start with a message that does not hold the password', async (_case, exit, message, change) => {
  const config = writeConfig({ store: { type: 'postgres', url: change(await postgres.database()) } });
  const { code, stdout, stderr } = await castellan(['serve', '--config', config]);
  expect({ code, stderr }).toEqual({ code: exit, stderr: expect.stringContaining(message) });
  expect(stdout + stderr).not.toContain(POSTGRES_PASSWORD);
});
