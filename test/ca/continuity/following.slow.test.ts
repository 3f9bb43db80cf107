import { existsSync, readdirSync, readFileSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { keepRecord } from '../../../src/admin/recovery.js';
import { caStatus } from '../../../src/admin/status.js';
import { readRecord } from '../../../src/ca/context.js';
import { ensureRecord } from '../../../src/ca/continuity/creation.js';
import { listRevocations, revoke, undoRevocation } from '../../../src/revocation/revocations.js';
import { DAY, SECOND } from '../../../src/runtime/time.js';
import { WEB } from '../../support/castellan.js';
import { deployment } from '../../support/replicas.js';
import { copyOf, emptyStore, putBack } from '../../support/store-damage.js';

async function running(settings = {}) {
  const mesh = deployment(settings);
  const ca = await mesh.start();
  await ca.request();
  const { store, ledger } = await mesh.command();
  return { ...mesh, ca, store, ledger, stored: async () => readRecord(await mesh.command()) };
}

test('a store that is emptied gets the record back, and a replica that starts next has the same root', async () => {
  const { ca, store, stored, start, command } = await running();
  const before = await stored();
  await emptyStore(store);
  await ca.tick();

  expect(await stored()).toEqual(before);
  expect((await start()).roots()).toBe(ca.roots());
  expect(await ca.problems()).toEqual(['continuity.record']);
  expect((await caStatus(await command())).problems).toEqual([
    expect.stringMatching(/CA record was missing.*written back/),
  ]);
});

test('a rollback past an emergency never brings the stolen root back', async () => {
  const { ca, store, stored, emergency } = await running();
  const [before, stolen] = [await copyOf(store), ca.roots()];
  const { distrusted, epoch } = await emergency();
  await ca.tick();
  await putBack(store, before);
  await ca.tick();

  expect(ca.roots()).not.toContain(stolen);
  expect(await stored()).toMatchObject({ epoch, distrusted });
  expect(await ca.problems()).toEqual(['continuity.record']);
});

test("the server's own rotation step goes on from its record, not from a store that has just been rolled back", async () => {
  const { ca, store, stored, clock, command } = await running({ rotation: { minWait: '10s' } });
  await (await command()).rotation.start();
  const publishing = await copyOf(store);
  clock.advance(2 * DAY);
  await ca.tick();
  const { history } = await stored();
  clock.advance(SECOND);
  await putBack(store, publishing);
  await ca.tick();
  expect((await stored()).history).toEqual(history);
  expect(await ca.problems()).toEqual(['continuity.record']);
});

test('a rotation that starts from a rolled-back horizon still waits for the leaves that are out', async () => {
  const { start, command } = deployment();
  const ca = await start();
  const { store } = await command();
  const unused = await copyOf(store);
  const { chain } = await ca.request();
  await putBack(store, unused);
  const { record } = await (await command()).rotation.start();
  expect(record.waitUntil).toBeLessThan(chain[0].notAfter);

  await ca.tick();
  expect((await readRecord(await command())).waitUntil).toBeGreaterThanOrEqual(chain[0].notAfter);
});

/** The replica follows one rotation, and the store then has another that reached the same epoch. */
async function forked() {
  const mesh = await running();
  const { ca, store, command, clock } = mesh;
  const stable = (await copyOf(store)).filter(({ kind }) => kind !== 'key-names');
  await (await command()).rotation.start();
  await ca.tick();
  const own = { roots: ca.roots(), record: await mesh.stored() };
  await putBack(store, stable);
  clock.advance(SECOND);
  const { record: fork } = await (await command()).rotation.start();
  await ca.tick();
  return { ...mesh, own, fork };
}

test('at a fork the replica signs from its own record within its horizon, and leaves the record in the store alone', async () => {
  const { ca, own, fork, stored, clock, command } = await forked();
  expect(fork.epoch).toBe(own.record.epoch);
  expect(await ca.problems()).toContain('continuity.fork');
  expect((await caStatus(await command())).problems).toContainEqual(expect.stringContaining('is a fork'));

  clock.advance(DAY / 2);
  await ca.tick();
  expect(ca.roots()).toBe(own.roots);
  expect(ca.roots()).not.toContain(fork.other.roots[0].pem);
  expect(await stored()).toEqual(fork);
  expect((await ca.get('/readyz')).status).toBe(200);

  clock.advance(DAY);
  await ca.tick();
  expect(await ca.text('/readyz')).toContain('its horizon has passed');
});

test("a person can end a fork in the replica's favour", async () => {
  const { ca, own, stored, command } = await forked();
  const keeping = keepRecord(await command(), 'replica');
  await expect.poll(stored).toBeUndefined();
  await ca.tick();
  await keeping;
  expect(await stored()).toEqual(own.record);
  expect(await ca.problems()).not.toContain('continuity.fork');
});

test('with no replica to write one back, the record is left as it was', async () => {
  const { command } = deployment();
  const record = await ensureRecord(await command());
  await expect(keepRecord(await command(), 'replica', 1)).rejects.toThrow('no running replica');
  expect(await readRecord(await command())).toEqual(record);
});

test("another CA's record is not followed, even at a later epoch", async () => {
  const { ca, store } = await running();
  const roots = ca.roots();
  const other = await deployment().command();
  await ensureRecord(other);
  await other.rotation.start();
  await putBack(store, await copyOf(other.store));
  await ca.tick();
  expect((await ca.request()).roots.map(({ pem }) => pem).join('')).toBe(roots);
  expect(await ca.problems()).toContain('continuity.fork');
});

test('a root that a fork has distrusted stays distrusted, even if the store goes back again', async () => {
  const { ca, store, stored, command, emergency } = await running();
  const [stable, stolen] = [await copyOf(store), ca.roots()];
  await (await command()).rotation.start();
  await ca.tick();
  await putBack(store, stable);
  await emergency();
  await ca.tick();
  await putBack(store, stable);
  await ca.tick();

  expect(ca.roots()).not.toContain(stolen);
  expect(await ca.text('/readyz')).toContain('dropped in an emergency rotation');
  expect((await stored()).distrusted).toHaveLength(1);
});

test('keys that are deleted are written back, that of the coming root too', async () => {
  const { ca, dataDir, command } = await running();
  await (await command()).rotation.start();
  await ca.tick();
  const keys = join(dataDir, 'keys');
  const contents = () => readdirSync(keys).map((name) => [name, readFileSync(join(keys, name), 'utf8')]);
  const before = contents();
  rmSync(keys, { recursive: true });
  await ca.tick();
  expect(before).toHaveLength(2);
  expect(contents()).toEqual(before);
  expect(await ca.problems()).toEqual(['continuity.key']);
});

test('a key that a rotation destroyed is not brought back by a replica that is behind', async () => {
  const { ca, dataDir, stored, command, emergency } = await running();
  const { reference } = (await stored()).current.held.key;
  await emergency();
  await (await command({ rotation: { destroyKeys: true } })).rotation.step();
  await ca.tick();
  expect(existsSync(join(dataDir, 'keys', `${reference}.pem`))).toBe(false);
  expect(await ca.problems()).toEqual([]);
});

test('a revocation that the store loses stays in force and is written back, but one that is undone is not', async () => {
  const { ca, store, clock } = await running();
  const before = await copyOf(store);
  await revoke(store, { by: 'id', target: WEB, revokedAt: clock() });
  await ca.tick();
  await putBack(store, before);
  await ca.tick();
  await expect(ca.request()).rejects.toMatchObject({ reason: 'revoked' });
  expect(await listRevocations(store)).toMatchObject([{ target: WEB }]);
  expect(await ca.problems()).toEqual(['continuity.revocations']);

  await undoRevocation(store, { target: WEB });
  await ca.tick();
  expect((await ca.request()).id).toBe(WEB);
  expect(await listRevocations(store)).toEqual([]);
});

test('a data directory that is removed under the server is written back whole', async () => {
  const { start, dataDir, command } = deployment();
  const ca = await start();
  const { chain } = await ca.request();
  rmSync(dataDir, { recursive: true });
  await ca.tick();
  expect((await ca.problems()).sort()).toEqual(['continuity.key', 'continuity.ledger', 'continuity.store']);
  await ca.stop();

  expect((await start()).roots()).toBe(ca.roots());
  expect(await (await command()).ledger.find({ limit: 2 })).toMatchObject([{ serial: chain[0].serial }]);
});

test('a ledger that loses valid certificates is reported', async () => {
  const { ca, ledger } = await running();
  await ca.tick();
  await ledger.prune(Number.MAX_SAFE_INTEGER, 10);
  await ca.tick();
  expect(await ca.problems()).toEqual(['continuity.ledger']);
});
