import { expect, test } from 'vitest';
import { initCa, startOver } from '../../../src/admin/recovery.js';
import { openCore } from '../../../src/app/core.js';
import { secretsPath } from '../../../src/kubernetes/secrets.js';
import { DAY } from '../../../src/runtime/time.js';
import { scratch } from '../../support/directory.js';
import { openTestCore, startEmbedded } from '../../support/embedded.js';
import { cacerts, makeCa } from '../../support/openssl.js';
import { startPostgres } from '../../support/postgres.js';
import { useMeshes } from '../mesh/mesh.js';

const { install, rootsIn, remove } = useMeshes();

test.each([
  ['makes its own root', () => ({})],
  [
    'has its CA in files',
    () => ({ authority: { mode: 'intermediate', directory: scratch(cacerts(makeCa({}, makeCa()))) } }),
  ],
])('with every Secret deleted and no replica left, the root ConfigMaps stop a CA that %s', async (_mode, own) => {
  const mesh = await install();
  const settings = { ...mesh.settings, ...own() };
  const ca = await startEmbedded(settings);
  await expect.poll(() => rootsIn(mesh.istio)).toBe(ca.roots());
  await ca.stop();
  await remove(secretsPath(mesh.own));

  await expect(startEmbedded(settings)).rejects.toThrow(
    /not a first start: ConfigMap .*istio-ca-root-cert has .*, which Castellan published/,
  );
  expect(await rootsIn(mesh.istio)).toBe(ca.roots());
  await startOver(await openTestCore(settings));
  expect(await initCa(await openTestCore(settings))).toMatchObject({ created: true });
});

test.each([
  ['the API server', async () => (await install()).settings],
  ['PostgreSQL', async () => ({ store: { type: 'postgres', url: await (await startPostgres()).database() } })],
])("a rotation job whose clock is ahead of %s's takes no step", async (_store, settings) => {
  const core = await openTestCore(await settings());
  await initCa(core);
  await core.rotation.start();
  const job = await openCore(core.config, { clock: () => Date.now() + 3 * DAY, log: core.log });
  await expect(job.rotation.step().finally(job.close)).rejects.toThrow(/clock is (3d|2d23h) ahead of the store's/);
});
