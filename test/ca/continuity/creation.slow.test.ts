import { readdirSync, rmSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { announceTransfer } from '../../../src/admin/backup/transfer.js';
import { backUp, migrateCa } from '../../../src/admin/backups.js';
import { trustBundle } from '../../../src/admin/bundle.js';
import { installIntermediate, intermediateCsr } from '../../../src/admin/intermediate.js';
import { exportIstio } from '../../../src/admin/istio.js';
import { initCa, keepRecord, startOver } from '../../../src/admin/recovery.js';
import { previewRotation, showRotation } from '../../../src/admin/rotation.js';
import { createToken } from '../../../src/admin/tokens.js';
import { check } from '../../../src/app/check.js';
import { openCore } from '../../../src/app/core.js';
import { readRecord } from '../../../src/ca/context.js';
import { ensureRecord, refuseOldRecord } from '../../../src/ca/continuity/creation.js';
import { keyName } from '../../../src/ca/keys/key-names.js';
import { readCertificates } from '../../../src/pki/certificate.js';
import { NeedsOperator } from '../../../src/runtime/errors.js';
import { WEB } from '../../support/castellan.js';
import { inDirectory } from '../../support/crl.js';
import { scratch } from '../../support/directory.js';
import { signOffline } from '../../support/offline-root.js';
import { makeCa } from '../../support/openssl.js';
import { deployment } from '../../support/replicas.js';
import { copyOf, emptyStore, putBack } from '../../support/store-damage.js';

const needsPerson = (message: RegExp) =>
  expect.objectContaining({ name: NeedsOperator.name, message: expect.stringMatching(message) });

/** A CA that has issued a certificate, and has stopped. */
async function usedCa(settings = {}) {
  const mesh = deployment(settings);
  const ca = await mesh.start();
  await ca.request();
  await ca.stop();
  const remove = (...names: string[]) => {
    for (const name of names) rmSync(join(mesh.dataDir, name), { recursive: true });
  };
  return { ...mesh, roots: ca.roots(), remove };
}

test.each([
  ['its keys', ['state.db', 'ledger.db'], /the key store holds castellan-\w{12}-1/],
  ['its ledger', ['state.db', 'keys'], /the ledger has certificates/],
])('a store that is lost is not taken for a first start, given only %s', async (_witness, lost, message) => {
  const { start, command, remove } = await usedCa();
  remove(...lost);
  await expect(start()).rejects.toEqual(needsPerson(message));
  await expect(createToken(await command(), { id: WEB })).rejects.toEqual(
    needsPerson(/castellan restore.*--start-over/),
  );
  expect(await check(await command())).toContainEqual({
    name: 'continuity',
    result: 'failed',
    detail: expect.stringMatching(message),
  });
  expect(await readRecord(await command())).toBeUndefined();
});

test('a CA record that alone is deleted is missed, though the CA has issued nothing', async () => {
  const { start, command } = deployment();
  const { store } = await command();
  await ensureRecord(await command());
  await putBack(
    store,
    (await copyOf(store)).filter(({ kind }) => kind !== 'authority'),
  );
  await expect(start()).rejects.toEqual(needsPerson(/marked as in use/));
});

test('a restore that was killed before it wrote anything else keeps a root from being made', async () => {
  const { start, command } = deployment();
  await announceTransfer(await command());
  await expect(start()).rejects.toEqual(needsPerson(/a restore or a migration into this store has not finished/));
});

test('a first start that crashed between key and record goes on with that key', async () => {
  const { start, command, dataDir } = deployment();
  const core = await command();
  await core.keys.provide(await keyName(core.store, 1), 'P-256');
  await start();
  expect(readdirSync(join(dataDir, 'keys'))).toHaveLength(1);
});

test('a first start that has stored its delegated issuer, and not yet its record, is no earlier CA', async () => {
  const authority = { ...inDirectory(makeCa()), signing: 'delegated' };
  const { start, command } = deployment({ authority, crl: { sign: true } });
  const crashed = await openCore((await command()).config, {}, true);
  await crashed.source.snapshot?.();
  expect(await crashed.store.kinds()).toEqual(['crl-issuers']);
  await crashed.close();
  expect((await (await start()).request()).chain).toHaveLength(2);
});

test('replicas that start together end with one root', async () => {
  const { start, dataDir } = deployment();
  const replicas = await Promise.all([start(), start(), start(), start()]);
  expect(new Set(replicas.map((ca) => ca.roots())).size).toBe(1);
  expect(readdirSync(join(dataDir, 'keys'))).toHaveLength(1);
});

test('with authority.create false only `init` makes the first root, and rotations make the rest', async () => {
  const { start, command } = deployment({ authority: { create: false } });
  await expect(start()).rejects.toEqual(needsPerson(/authority.create is false.*castellan init/));
  await expect(createToken(await command(), { id: WEB })).rejects.toEqual(needsPerson(/authority.create is false/));

  const { created, roots } = await initCa(await command());
  expect(created).toBe(true);
  expect(await initCa(await command())).toMatchObject({ created: false, roots });
  await (await start()).request();
  expect((await (await command()).rotation.start()).took).toBe('start');
});

test('starting over is a decision of its own: it makes a new root with a new key, once', async () => {
  const { start, command, remove, roots, dataDir, emergency } = await usedCa();
  await expect(startOver(await command())).rejects.toEqual(needsPerson(/the store holds a CA/));
  await emergency();
  const earlier = await start();
  await earlier.request();
  await earlier.stop();
  await emptyStore((await command()).store);
  await expect(initCa(await command())).rejects.toEqual(needsPerson(/not a first start/));

  await startOver(await command());
  const ca = await start();
  expect([roots, earlier.roots()]).not.toContain(ca.roots());
  expect(readdirSync(join(dataDir, 'keys'))).toHaveLength(3);
  await ca.stop();
  remove('ledger.db');
  await emptyStore((await command()).store);
  await expect(start()).rejects.toEqual(needsPerson(/not a first start/));
});

test('a store that was rolled back past an emergency while no server ran is refused, and cron takes no step on it', async () => {
  const { start, command, emergency } = await usedCa();
  const { store } = await command();
  const before = await copyOf(store);
  await emergency();
  await putBack(store, before);

  const old = needsPerson(/is an old copy: the key store holds castellan-\w+-2-emergency/);
  await Promise.all([
    expect(start()).rejects.toEqual(old),
    expect((await command()).rotation.start()).rejects.toEqual(old),
    expect(previewRotation(await command(), 'start')).rejects.toEqual(old),
  ]);
  await emergency();
  await expect(refuseOldRecord(await command(), 0)).resolves.toBeUndefined();
});

test('no command passes on the root of an old record in silence, or carries it away from its witnesses', async () => {
  const { command, emergency, roots } = await usedCa();
  const { store } = await command();
  const before = await copyOf(store);
  await emergency();
  await putBack(store, before);
  const [target, directory, root] = [await deployment().command(), scratch(), makeCa()];
  const installer = await command({ authority: { next: { mode: 'intermediate' } } });
  const certificates = readCertificates(root.cert + signOffline(await intermediateCsr(installer), root));

  const old = needsPerson(/is an old copy/);
  const warnings = expect.arrayContaining([expect.stringContaining('is an old copy')]);
  const [core, file] = [await command(), join(scratch(), 'ca.backup')];
  await Promise.all([
    expect(createToken(core, { id: WEB })).rejects.toEqual(old),
    expect(exportIstio(core, { directory })).rejects.toEqual(old),
    expect(migrateCa(core, target, { from: 'old.yaml', ledger: true })).rejects.toEqual(old),
    expect(installIntermediate(installer, { certificates, rotate: true })).rejects.toEqual(old),
    expect(trustBundle(core)).resolves.toMatchObject({ pem: roots, warnings }),
    expect(showRotation(core)).resolves.toMatchObject({ alarm: expect.stringContaining('is an old copy') }),
    expect(backUp(core, { file })).resolves.toMatchObject({ warnings }),
  ]);
  expect(readdirSync(directory)).toEqual([]);
  expect(await readRecord(target)).toBeUndefined();

  await keepRecord(await command(), 'store');
  expect((await trustBundle(await command())).warnings).toEqual([]);
  expect(await migrateCa(await command(), target, { from: 'old.yaml', ledger: true })).toMatchObject({ changed: true });
});

test('the ledger shows an old record too, and a person can accept that one', async () => {
  const { start, command, roots, clock } = await usedCa();
  const { store } = await command();
  const before = await copyOf(store);
  await (await command()).rotation.start();
  const later = await start();
  await later.request();
  await later.stop();
  await putBack(store, before);
  await expect(refuseOldRecord(await command(), 0)).rejects.toEqual(needsPerson(/certificate from epoch 2/));

  expect(await keepRecord(await command(), 'store')).toMatchObject({ epoch: 3, phase: 'stable' });
  expect((await readRecord(await command())).horizon).toBeGreaterThan(clock());
  expect((await start()).roots()).toBe(roots);
});
