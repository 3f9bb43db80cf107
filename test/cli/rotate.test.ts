import { readdirSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { enroll } from '../../src/agent/identity/enroll.js';
import { ensureRecord } from '../../src/ca/continuity/creation.js';
import { readCertificates, writeCertificates } from '../../src/pki/certificate.js';
import { writePrivateKey } from '../../src/pki/signer.js';
import { DAY } from '../../src/runtime/time.js';
import { admin, adminJson, castellan, startServer, WEB, writeConfig } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { openTestCore } from '../support/embedded.js';
import { cacerts, makeCa } from '../support/openssl.js';

const FAST = { certificates: { maxTtl: '2s' }, rotation: { minWait: '1s' } };
const keysOf = (config) => readdirSync(join(dirname(config), 'castellan-data', 'keys'));
const identityOf = ({ key, chain }) => ({ key: writePrivateKey(key), chain: writeCertificates(chain) });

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

test('jobs that run at once take a due step once, and make one key', async () => {
  const config = await withRoot(10 * DAY, { rotation: { maxAge: '7d' } });
  const runs = await Promise.all([1, 2, 3].map(() => adminJson(config, 'rotate')));
  expect(runs.map(({ phase }) => phase)).toEqual(['publishing', 'publishing', 'publishing']);
  expect(runs.filter(({ took }) => took)).toHaveLength(1);
  expect(keysOf(config)).toHaveLength(2);
});

test('rotate exits 3 when the root would expire before a rotation could finish', async () => {
  const config = await withRoot(9.5 * DAY, { authority: { rootTtl: '10d' } });
  expect(await castellan(['rotate', '--config', config])).toMatchObject({
    code: 3,
    stderr: expect.stringContaining('could not finish'),
  });
});

test('rotate status names the identities that hold a phase up, and abort drops the new root', async () => {
  const server = await startServer();
  const { roots } = await server.request({ token: 'web-token' });
  await admin(server.config, 'rotate', 'start');
  await expect.poll(async () => readCertificates(await server.text('/bundle.pem'))).toHaveLength(2);
  await server.request({ token: 'api-token' });
  expect(await adminJson(server.config, 'rotate', 'status')).toMatchObject({
    phase: 'publishing',
    next: { step: 'switch', due: false },
    holders: [{ id: WEB, count: 1 }],
  });
  expect((await adminJson(server.config, 'rotate', 'abort')).phase).toBe('stable');
  await expect.poll(() => server.text('/bundle.pem')).toBe(writeCertificates(roots));
});

test('after two rotations to another algorithm, the first root and a token made under it still reach the CA', async () => {
  const config = await withRoot(0, FAST);
  const firstRoot = await admin(config, 'bundle');
  const token = await admin(config, 'token', 'create', '--id', WEB);
  const rotation = { ...FAST.rotation, destroyKeys: true };
  const server = await startServer(
    writeConfig({ ...FAST, rotation, authority: { keyType: 'RSA-2048' } }, dirname(config)),
  );
  for (const _ of [1, 2]) {
    const { other } = await adminJson(config, 'rotate', 'start');
    const handedOut = async () =>
      readCertificates(await server.text('/bundle.pem')).map(({ fingerprint }) => fingerprint);
    await expect.poll(handedOut).toEqual([other[0].sha256]);
  }
  const { roots } = await server.request({ token: 'web-token', roots: firstRoot });
  expect(roots.map(({ publicKey }) => publicKey.asymmetricKeyType)).toEqual(['rsa']);
  expect((await enroll({ server: server.address, token, directory: scratch() })).id).toBe(WEB);
  await expect.poll(() => keysOf(config)).toHaveLength(1);
});

test('an emergency says who will break, needs confirmation, and cuts off all that the old root could do', async () => {
  const server = await startServer();
  const { config } = server;
  const token = () => admin(config, 'token', 'create', '--id', WEB);
  const machine = await enroll({ server: server.address, token: await token(), directory: scratch() });
  const unspent = await token();
  const oldRoot = writeCertificates(machine.roots);

  const refused = await castellan(['rotate', 'emergency', '--config', config], { input: 'yes\n' });
  expect(refused).toMatchObject({ code: 3, stderr: expect.stringContaining(WEB) });
  expect(await admin(config, 'bundle')).toBe(oldRoot.trim());

  expect((await castellan(['rotate', 'emergency', '--config', config], { input: 'cluster.local\r\n' })).code).toBe(0);
  // The server's own certificate is the last thing to change.
  const underNewRoot = { token: 'web-token', roots: await admin(config, 'bundle') };
  await expect.poll(() => server.request(underNewRoot)).toMatchObject({ id: WEB });
  expect((await server.request()).roots.map(({ pem }) => pem)).not.toContain(oldRoot);
  await expect(server.request({ identity: identityOf(machine) })).rejects.toMatchObject({ kind: 'unauthenticated' });
  await expect(server.request({ token: 'web-token', roots: oldRoot })).rejects.toMatchObject({ reason: 'unreachable' });
  await expect(enroll({ server: server.address, token: unspent, directory: scratch() })).rejects.toThrow(
    'the token was not sent',
  );
});

test('--keep-new drops only the old root', async () => {
  const config = await withRoot(0);
  const { other } = await adminJson(config, 'rotate', 'start');
  expect(await adminJson(config, 'rotate', 'emergency', '--keep-new', '--yes')).toMatchObject({
    phase: 'stable',
    signing: other,
    other: [],
  });
});

test('a CA whose root has expired says so, and recovers without the old key', async () => {
  const config = await withRoot(20 * DAY, { authority: { rootTtl: '10d' } });
  for (const command of ['serve', 'rotate']) {
    expect(await castellan([command, '--config', config])).toMatchObject({
      code: 3,
      stderr: expect.stringContaining('rotate emergency'),
    });
  }
  writeConfig(
    { keystore: { type: 'file', directory: scratch() }, previousKeystore: { type: 'file', directory: scratch() } },
    dirname(config),
  );
  await admin(config, 'rotate', 'emergency', '--yes');
  expect((await (await startServer(config)).request()).id).toBe(WEB);
});

test.each(['start', 'emergency'])(
  'a dry run of `rotate %s` fails as the real one would, with no root to move to',
  async (step) => {
    const config = writeConfig({ authority: { mode: 'intermediate', directory: scratch(cacerts(makeCa())) } });
    await (await startServer(config)).stop();
    const result = await castellan(['rotate', step, '--dry-run', '--config', config]);
    expect(result).toMatchObject({ code: 3, stderr: expect.stringContaining('there is no new root to move to') });
  },
);
