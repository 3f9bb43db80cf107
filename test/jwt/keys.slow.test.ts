import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readBackup, writeBackup } from '../../src/admin/backup/backup-file.js';
import { migrate } from '../../src/admin/backup/migrate.js';
import { restore } from '../../src/admin/backup/restore.js';
import { trustBundle } from '../../src/admin/bundle.js';
import { rotateJwtKey } from '../../src/admin/jwt.js';
import { startOver } from '../../src/admin/recovery.js';
import { previewEmergency } from '../../src/admin/rotation.js';
import { check } from '../../src/app/check.js';
import { requireRecord } from '../../src/ca/continuity/creation.js';
import { jwtKeyCheck } from '../../src/jwt/health.js';
import { jwtKeys } from '../../src/jwt/keys.js';
import { HOUR, MINUTE } from '../../src/runtime/time.js';
import { writeConfig } from '../support/castellan.js';
import { admin } from '../support/command.js';
import { scratch } from '../support/directory.js';
import { JWT, kidOf, mint, publishedBy, verifyAt } from '../support/jwt-svids.js';
import { deployment } from '../support/replicas.js';

const withJwt = (settings = {}) => deployment({ jwt: JWT, ...settings });
const jwtKeyFiles = (dataDir: string) => readdirSync(join(dataDir, 'keys')).filter((name) => name.includes('-jwt-'));
const signingAt = async (ca) => kidOf(await mint(ca));
const bundleOf = async (core) => {
  const { keys, spiffe_sequence: sequence } = (await trustBundle(core)).spiffe;
  return { sequence, kids: keys.filter(({ use }) => use === 'jwt-svid').map(({ kid }) => kid), keys };
};

/** Gives a function that puts the store's record of this kind back as it is now. */
async function copyOf({ store }, kind = 'jwt-keys') {
  const { value } = await store.get(kind, 'state');
  return async () => store.put(kind, 'state', value, (await store.get(kind, 'state'))?.version);
}

test('replicas that start together share one key, which is in the SPIFFE bundle and is not the root key', async () => {
  const { start, command, dataDir } = withJwt();
  const [a, b] = await Promise.all([start(), start()]);
  const { kids, keys } = await bundleOf(await command());
  expect([[await signingAt(a)], [await signingAt(b)]]).toEqual([kids, kids]);
  expect(jwtKeyFiles(dataDir)).toHaveLength(1);
  expect(new Set(keys.map(({ x }) => x)).size).toBe(2);
});

test('a new key is published before it signs, and the old one until its tokens have expired', async () => {
  const { start, command, clock, dataDir } = withJwt({
    jwt: { ...JWT, keyMaxAge: '2h' },
    rotation: { auto: false, destroyKeys: true },
  });
  const [a, b, core] = [await start(), await start(), await command()];
  const sequences = [(await bundleOf(core)).sequence];
  async function after(duration: number) {
    clock.advance(duration);
    await Promise.all([a.tick(), b.tick()]);
    sequences.push((await bundleOf(core)).sequence);
    const [first, second] = await Promise.all(
      [a, b].map(async (ca) => ({ signs: await signingAt(ca), keys: await publishedBy(ca) })),
    );
    expect(first).toEqual(second);
    return first;
  }
  const old = await signingAt(a);
  expect(await after(119 * MINUTE)).toEqual({ signs: old, keys: [old] });
  const publishing = await after(MINUTE);
  const [, next] = publishing.keys;
  expect(publishing).toEqual({ signs: old, keys: [old, expect.any(String)] });
  expect(await after(59 * MINUTE)).toEqual(publishing);
  expect(await after(4 * MINUTE)).toEqual({ signs: next, keys: [next, old] });
  expect(await after(90 * MINUTE)).toEqual({ signs: next, keys: [next, old] });
  expect(jwtKeyFiles(dataDir)).toHaveLength(2);
  expect(await after(8 * MINUTE)).toEqual({ signs: next, keys: [next] });
  expect(jwtKeyFiles(dataDir)).toHaveLength(1);

  expect(sequences.map((sequence) => sequence - sequences[0])).toEqual([0, 0, 1, 1, 2, 2, 3]);
  const steps = [a, b].flatMap((ca) => ca.audited('jwt-key')).map(({ step }) => step);
  expect(steps.sort()).toEqual(['finish', 'replace', 'start', 'switch']);
});

test('a clock that leaps ahead does not bring the switch forward', async () => {
  const { start, command, clock } = withJwt();
  const ca = await start();
  const { signing } = await rotateJwtKey(await command(), {});
  clock.leap(3 * HOUR);
  await ca.tick();
  expect(await signingAt(ca)).toBe(signing);
  expect(await ca.problems()).toContain('jwt-rotation');
});

test('a replica that cannot read the record stops signing and publishing before another could switch', async () => {
  const { start, clock } = withJwt();
  const ca = await start();
  clock.advance(29 * MINUTE);
  await verifyAt(ca, await mint(ca), clock());
  clock.advance(2 * MINUTE);
  await expect(mint(ca)).rejects.toMatchObject({ kind: 'unavailable', reason: 'store_unavailable' });
  expect((await ca.get('/jwks.json')).status).toBe(503);
  await ca.tick();
  await verifyAt(ca, await mint(ca), clock());
});

test('an emergency rotation of the root ends every JWT key at once, even with no server running', async () => {
  const { start, command, emergency, dataDir } = withJwt();
  const [first, core] = [await start(), await command()];
  const token = await mint(first);
  await rotateJwtKey(core, {});
  const before = await bundleOf(core);
  await first.stop();
  expect(await previewEmergency(core, { keepNew: false })).toMatchObject({ dropsJwtKeys: true });
  await emergency();
  expect((await bundleOf(core)).kids).toEqual([]);

  const second = await start();
  const after = await bundleOf(core);
  expect(after.kids).toEqual([await signingAt(second)]);
  expect(before.kids).not.toContain(after.kids[0]);
  expect(after.sequence).toBeGreaterThan(before.sequence);
  expect(jwtKeyFiles(dataDir)).toHaveLength(3);
  await expect(verifyAt(second, token)).rejects.toThrow('no applicable key');
});

test('a replica signs nothing with a key from before an emergency, though no new one can be made', async () => {
  const { start, command, emergency } = withJwt();
  await start();
  const core = await command();
  let ca = await requireRecord(core);
  const keys = jwtKeys(core, () => ca);
  await keys.follow();
  await keys.sign({});
  ca = await emergency();
  await expect(keys.sign({})).rejects.toMatchObject({ reason: 'ca_not_ready' });
  expect(keys.published().keys).toEqual([]);
});

test('a planned rotation of the root leaves the JWT key alone', async () => {
  const { start, command } = withJwt();
  const ca = await start();
  const kid = await signingAt(ca);
  await (await command()).rotation.start();
  await ca.tick();
  expect(await publishedBy(ca)).toEqual([kid]);
});

test('`jwt rotate` publishes one next key, and with --emergency replaces the keys and not the root', async () => {
  const { start, dataDir } = withJwt();
  const [ca, config] = [await start(), writeConfig({ dataDir, jwt: JWT })];
  const [old, roots] = [await signingAt(ca), ca.roots()];
  expect(await admin(config, 'jwt', 'rotate')).toMatch(`Published a new JWT key.\nSigning: ${old}\nNext: castellan-`);
  expect(await admin(config, 'jwt', 'rotate')).toContain('is published already');
  const { signing } = JSON.parse(await admin(config, 'jwt', 'rotate', '--emergency', '--json'));
  await ca.tick();
  expect([await publishedBy(ca), await signingAt(ca), ca.roots()]).toEqual([[signing], signing, roots]);
  expect(signing).not.toBe(old);
  expect(ca.audited('admin').map(({ took }) => took)).toEqual(['start', 'replace']);
});

test('a store that goes back does not bring a dropped key back, with a replica running or without', async () => {
  const { start, command } = withJwt();
  const [ca, core] = [await start(), await command()];
  const [stolen, goBack] = [await signingAt(ca), await copyOf(core)];
  const { signing } = await rotateJwtKey(core, { emergency: true });
  await ca.tick();
  await goBack();
  await ca.tick();
  expect((await bundleOf(core)).kids).toEqual([signing]);
  expect(await ca.problems()).toEqual(['continuity.record']);

  await ca.stop();
  await goBack();
  const published = await publishedBy(await start());
  expect(published).toHaveLength(1);
  expect(published).not.toContain(stolen);
});

test('JWT keys are no sign of a later root, and a CA that starts over has new ones', async () => {
  const { start, command } = withJwt();
  const [first, core] = [await start(), await command()];
  for (let times = 0; times < 3; times++) await rotateJwtKey(core, { emergency: true });
  await first.stop();
  const second = await start();
  const kid = await signingAt(second);
  expect(await second.problems()).toEqual([]);
  await second.stop();

  await core.store.delete('authority', 'state', (await core.store.get('authority', 'state')).version);
  await expect(start()).rejects.toThrow('this is not a first start');
  await startOver(await command());
  expect(await publishedBy(await start())).toEqual([expect.not.stringContaining(kid)]);
});

test.each([
  ['a backup', async (from, to, file) => writeBackup(from, file, undefined).then(() => restoreFrom(file, to))],
  ['a migration', (from, to) => migrate(from, to)],
])('%s carries the keys in use, and no dropped one', async (_name, copy) => {
  const [source, target] = [withJwt(), withJwt()];
  const [ca, core] = [await source.start(), await source.command()];
  await rotateJwtKey(core, { emergency: true });
  const { next } = await rotateJwtKey(core, {});
  await ca.tick();
  const token = await mint(ca);
  await ca.stop();

  await copy(core, await target.command(), join(scratch(), 'ca.backup'));
  expect(readdirSync(join(target.dataDir, 'keys'))).toHaveLength(3);
  const moved = await target.start();
  await verifyAt(moved, token);
  expect(await signingAt(moved)).toBe(kidOf(token));
  target.clock.advance(2 * HOUR);
  await moved.tick();
  expect(await signingAt(moved)).toBe(next.kid);
});

const restoreFrom = async (file: string, core) => restore(core, await readBackup(file, undefined));

test('`check` tries the key and makes none, and a process that has read a lost key writes it back', async () => {
  const { start, command, dataDir } = withJwt();
  const finding = async () => (await check(await command())).find(({ name }) => name === 'jwt key');
  expect(await finding()).toMatchObject({ result: 'ok', detail: expect.stringContaining('none yet') });
  const [kid, core] = [await signingAt(await start()), await command()];
  expect(await finding()).toMatchObject({ result: 'ok', detail: `${kid} signs` });

  const record = await requireRecord(core);
  const running = jwtKeyCheck(core, () => record);
  await running.run();
  rmSync(join(dataDir, 'keys', jwtKeyFiles(dataDir)[0]));
  expect(await finding()).toMatchObject({
    result: 'failed',
    detail: expect.stringContaining('jwt rotate --emergency'),
  });
  expect(await running.run()).toBe(`${kid} signs`);
  expect([...core.problems.current().keys()]).toEqual(['continuity.key']);
  expect(await finding()).toMatchObject({ result: 'ok' });
});

test('a JWT key that cannot be opened is a problem, and certificates are still issued', async () => {
  const { start, dataDir } = withJwt();
  await (await start()).stop();
  rmSync(join(dataDir, 'keys', jwtKeyFiles(dataDir)[0]));
  const ca = await start();
  await expect(mint(ca)).rejects.toMatchObject({ reason: 'signer_unavailable' });
  expect(await ca.problems()).toEqual(['jwt key']);
  expect((await ca.request()).chain).toHaveLength(1);
});

test('turning JWT-SVIDs off withdraws the keys, and the sequence does not go back', async () => {
  const { start, command } = withJwt();
  await start();
  const { sequence } = await bundleOf(await command());
  expect(await bundleOf(await command({ jwt: {} }))).toMatchObject({ sequence, kids: [] });
});
