import { expect, test } from 'vitest';
import { previewRotation } from '../../../src/admin/rotation.js';
import { caStatus } from '../../../src/admin/status.js';
import { readRecord } from '../../../src/ca/context.js';
import { rotationOf } from '../../../src/ca/rotation/rotate.js';
import { DAY, HOUR, MINUTE } from '../../../src/runtime/time.js';
import { deployment } from '../../support/replicas.js';

const YEAR = 365 * DAY;

/** A rotation that waits for a leaf of one day. */
async function publishing() {
  const mesh = deployment({ rotation: { auto: true } });
  const ca = await mesh.start();
  await ca.request();
  await (await mesh.command()).rotation.start();
  await ca.tick();
  return { ...mesh, ca, phase: async () => (await readRecord(await mesh.command())).phase };
}

test('after a leap ahead, neither the server, nor one that restarts, nor cron switches until the time has passed', async () => {
  const { ca, clock, start, command, phase } = await publishing();
  clock.leap(3 * DAY);
  await ca.tick(MINUTE);
  expect((await ca.problems()).sort()).toEqual(['clock', 'rotation']);
  await ca.stop();
  const restarted = await start();
  await expect((await command()).rotation.step()).rejects.toThrow('the clock leapt ahead');
  await expect(previewRotation(await command(), 'step')).rejects.toThrow('the clock leapt ahead');
  expect((await caStatus(await command())).problems).toContainEqual(expect.stringContaining('the clock leapt ahead'));

  clock.advance(DAY);
  await restarted.tick(MINUTE);
  expect(await phase()).toBe('publishing');
  clock.advance(3 * HOUR);
  await restarted.tick(MINUTE);
  expect(await phase()).toBe('retiring');
  expect(await restarted.problems()).toEqual([]);
});

test('a leap that is put right is forgotten, and the rotation keeps its time', async () => {
  const { ca, clock, phase } = await publishing();
  clock.leap(HOUR);
  await ca.tick(MINUTE);
  expect(await ca.problems()).toEqual(['clock']);
  clock.leap(-HOUR);
  await ca.tick(MINUTE);
  expect(await ca.problems()).toEqual([]);
  clock.advance(DAY + 3 * HOUR);
  await ca.tick(MINUTE);
  expect(await phase()).toBe('retiring');
});

test('where the store has a clock, a step needs that to agree with ours', async () => {
  const { ca, clock, command } = await publishing();
  await ca.stop();
  clock.leap(3 * DAY);
  const core = await command();
  const withStoreClock = (now: () => number) =>
    rotationOf({ ...core, store: { ...core.store, now: async () => now() } }, core.config.rotation);
  await expect(withStoreClock(Date.now).step()).rejects.toThrow(/clock is (3d|2d23h) ahead of the store's/);
  expect((await withStoreClock(clock).step()).took).toBe('switch');
});

test('a server that starts after a leap prunes nothing that is valid, and prunes once the time has passed', async () => {
  const { start, clock, command } = deployment({ ledger: { retention: '1d' } });
  const first = await start();
  await first.request();
  await first.stop();
  const entries = async () => (await command()).ledger.find({ limit: 5 });

  clock.leap(YEAR);
  const second = await start();
  await second.tick(MINUTE);
  expect(await entries()).toHaveLength(1);
  clock.advance(3 * DAY);
  await second.tick(MINUTE);
  expect(await entries()).toEqual([]);
});

test("with the clock behind the root's start the server is not ready and signs nothing, until the clock is right", async () => {
  const { start, clock, command } = deployment();
  const ca = await start();
  clock.leap(-DAY);
  expect(await ca.text('/readyz')).toMatch(/not valid until .*; check the clock/);
  expect(await ca.metric('castellan_ready')).toBe(0);
  await expect(ca.request()).rejects.toMatchObject({ reason: 'ca_not_ready' });
  await expect(start()).rejects.toThrow('check the clock');
  expect((await caStatus(await command())).checks).toContainEqual(
    expect.objectContaining({ name: 'trial leaf', result: 'failed' }),
  );

  clock.leap(DAY);
  expect((await ca.get('/readyz')).status).toBe(200);
});
