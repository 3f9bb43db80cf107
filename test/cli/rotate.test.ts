import { readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { trustBundle } from '../../src/admin/bundle.js';
import { rotate } from '../../src/admin/rotation.js';
import { ensureRecord } from '../../src/ca/continuity/creation.js';
import { DAY } from '../../src/runtime/time.js';
import { WEB, writeConfig } from '../support/castellan.js';
import { admin, adminJson, castellan } from '../support/command.js';
import { scratch } from '../support/directory.js';
import { openTestCore, startEmbedded } from '../support/embedded.js';

const keysOf = (config) => readdirSync(join(dirname(config), 'castellan-data', 'keys'));

/** A configuration whose root was made `age` ago. */
async function withRoot(age: number, settings = {}) {
  const directory = scratch();
  const clock = () => Date.now() - age;
  await ensureRecord(await openTestCore({ ...settings, dataDir: join(directory, 'castellan-data') }, { clock }));
  return writeConfig(settings, directory);
}

test('rotate does nothing until a step is due, and --dry-run does nothing even then', async () => {
  const config = await withRoot(10 * DAY);
  expect(await adminJson(config, 'rotate')).toMatchObject({
    phase: 'stable',
    took: null,
    next: { step: 'start', due: false },
  });
  writeConfig({ rotation: { maxAge: '7d' } }, dirname(config));
  expect(await adminJson(config, 'rotate', '--dry-run')).toMatchObject({ phase: 'stable', would: 'start' });
  expect(keysOf(config)).toHaveLength(1);
});

test('rotate exits 3 when the root would expire before a rotation could finish', async () => {
  const config = await withRoot(9.5 * DAY, { authority: { rootTtl: '10d' } });
  expect(await castellan(['rotate', '--config', config])).toMatchObject({
    code: 3,
    stderr: expect.stringContaining('could not finish'),
  });
});

test('start, status and abort print what they did, and where things stand', async () => {
  const config = await withRoot(0);
  expect(await admin(config, 'rotate', 'start')).toMatch(/^Started a rotation.*\nPhase +publishing\n/);
  expect(await adminJson(config, 'rotate', 'status')).toMatchObject({ took: null, next: { step: 'switch' } });
  expect(await admin(config, 'rotate', 'abort')).toMatch(/^Aborted the rotation.\nPhase +stable\n/);
});

test('an emergency says who will break, and goes on only when the trust domain is typed, or with --yes', async () => {
  const dataDir = scratch();
  const [config, ca, core] = [
    writeConfig({ dataDir }),
    await startEmbedded({ dataDir }),
    await openTestCore({ dataDir }),
  ];
  await ca.request();
  await ca.stop();
  const emergency = (input) => castellan(['rotate', 'emergency', '--config', config], { input });
  expect(await emergency('yes\n')).toMatchObject({ code: 3, stderr: expect.stringContaining(WEB) });
  expect((await trustBundle(core)).pem).toBe(ca.roots());
  expect((await emergency('cluster.local\r\n')).code).toBe(0);
  expect((await trustBundle(core)).pem).not.toContain(ca.roots());

  const { other } = await rotate(core, 'start');
  const kept = await adminJson(config, 'rotate', 'emergency', '--keep-new', '--yes');
  expect(kept).toMatchObject({ phase: 'stable', signing: other, other: [] });
});
