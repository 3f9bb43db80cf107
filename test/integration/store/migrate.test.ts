import { join } from 'node:path';
import { afterAll, beforeAll, expect, test } from 'vitest';
import { migrate } from '../../../src/admin/backup/migrate.js';
import { takeSnapshot } from '../../../src/admin/backup/snapshot.js';
import { OUTBOX_KIND } from '../../../src/audit/outbox.js';
import { readRecord } from '../../../src/ca/context.js';
import { ensureRecord } from '../../../src/ca/continuity/creation.js';
import { admin, adminJson, BIN, castellan, WEB, writeConfig } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { openTestCore, startEmbedded } from '../../support/embedded.js';
import { ledgerEntries, wholeLedger } from '../../support/ledger-contract.js';
import { type Postgres, startPostgres } from '../../support/postgres.js';
import { launch, mustRun } from '../../support/process.js';

let postgres: Postgres;
beforeAll(async () => {
  postgres = await startPostgres(['fsync = off']);
});
afterAll(() => postgres.stop());

const inPostgres = async () => ({ store: { type: 'postgres', url: await postgres.database() } });

async function recordsIn(snapshot) {
  const records = [];
  for await (const { kind, name, value } of snapshot.records()) records.push({ kind, name, value });
  return { authority: snapshot.authority, records };
}

test('a move from SQLite that is killed half way and run again loses nothing', async () => {
  const dataDir = scratch();
  const settings = { ...(await inPostgres()), dataDir };
  const [old, config] = [writeConfig({ dataDir }), writeConfig(settings)];
  const server = await startEmbedded({ dataDir });
  const token = await admin(old, 'token', 'create', '--id', WEB, '--uses', '2');
  await server.request({ token });
  const args = ['migrate', '--config', config, '--from', old];
  expect(await castellan(args)).toMatchObject({ code: 1, stderr: expect.stringContaining('stop its server') });
  await server.stop();

  const source = await openTestCore({ dataDir });
  await source.rotation.start();
  await source.ledger.append(ledgerEntries(20_000));
  const [{ authority, records }, entries] = [
    await recordsIn(await takeSnapshot(source)),
    await wholeLedger(source.ledger),
  ];
  await source.close();

  const target = await openTestCore(settings);
  const first = launch(process.execPath, [BIN, ...args]);
  await first.until(async () => (await target.ledger.find({ serial: entries[0].serial, limit: 1 })).length);
  await first.stop('SIGKILL');
  await expect(startEmbedded(settings)).rejects.toThrow('has not finished');

  expect(await adminJson(config, 'migrate', '--from', old)).toMatchObject({ changed: true, certificates: 20_001 });
  // The outbox has gained the migration's own line.
  const expected = records.map((record) => (record.kind === OUTBOX_KIND ? { kind: OUTBOX_KIND } : record));
  expect(await recordsIn(await takeSnapshot(target))).toMatchObject({ authority, records: expected });
  expect(await wholeLedger(target.ledger)).toEqual(entries);

  const moved = await startEmbedded(settings);
  expect((await moved.request({ token })).roots).toHaveLength(2);
  await expect(moved.request({ token })).rejects.toMatchObject({ reason: 'token_spent' });
  await moved.stop();
  expect(moved.audited('rotation', 'admin')).toMatchObject([{ step: 'start' }, { command: 'migrate' }]);
  expect(await adminJson(config, 'migrate', '--from', old)).toEqual({ changed: false });
});

test('a store that changes during the copy is noticed, and the next run catches up', async () => {
  const [source, target] = [await openTestCore(), await openTestCore(await inPostgres())];
  await ensureRecord(source);
  const version = await source.store.put('note', 'dropped', '{}');
  await source.ledger.append(ledgerEntries(2));
  async function* scan() {
    yield* source.ledger.scan();
    await source.store.delete('note', 'dropped', version);
    await source.store.put('note', 'late', '{}');
    await source.ledger.append(ledgerEntries(1, 2));
  }
  await expect(migrate({ ...source, ledger: { ...source.ledger, scan } }, target)).rejects.toThrow(
    'changed during the copy',
  );
  expect(await readRecord(target)).toBeUndefined();

  await migrate(source, target);
  expect(await target.store.list('note')).toMatchObject([{ name: 'late' }]);
  expect(await wholeLedger(target.ledger)).toEqual(ledgerEntries(3));
  const [before, after] = [await takeSnapshot(source), await takeSnapshot(target)];
  expect(after.keys[0].privateKey).toBe(before.keys[0].privateKey);

  await source.ledger.append(ledgerEntries(1, 3));
  await expect(migrate(source, target)).rejects.toThrow('has been used since it was migrated');
});

test('a CA that is larger than the heap goes through a backup, a restore and a migration', async () => {
  const HEAP_MB = 64;
  const [source, restored, migrated] = [{ dataDir: scratch() }, await inPostgres(), { dataDir: scratch() }];
  const [original, file] = [await openTestCore(source), join(scratch(), 'ca.backup')];
  await ensureRecord(original);
  const value = JSON.stringify('x'.repeat(1000));
  await original.store.apply(
    'note',
    Array.from({ length: HEAP_MB * 1000 }, (_, n) => ({ name: `${n}`, value })),
  );
  const between = writeConfig(restored);
  const env = { ...process.env, NODE_OPTIONS: `--max-old-space-size=${HEAP_MB}` };
  for (const args of [
    ['backup', '--config', writeConfig(source), '--out', file],
    ['restore', '--config', between, '--from', file],
    ['migrate', '--config', writeConfig(migrated), '--from', between],
  ]) {
    await mustRun(process.execPath, [BIN, ...args], { env });
  }
  const notes = await (await openTestCore(migrated)).store.list('note');
  expect(notes.filter((note) => note.value === value).length).toBe(HEAP_MB * 1000);
}, 180_000);

test('a target that holds another CA is refused, and left as it is', async () => {
  const [source, target] = [await openTestCore(), await openTestCore(await inPostgres())];
  await ensureRecord(source);
  const record = await ensureRecord(target);
  await expect(migrate(source, target)).rejects.toThrow('already holds a CA');
  expect(await readRecord(target)).toEqual(record);
});
