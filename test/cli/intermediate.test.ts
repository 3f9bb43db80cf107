import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readCertificates, writeCertificates } from '../../src/pki/certificate.js';
import { admin, adminJson, castellan, writeConfig } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../support/embedded.js';
import { signOffline } from '../support/offline-root.js';
import { makeCa, opensslVerify, type TestCa } from '../support/openssl.js';

/** Has a CSR signed by `root`, and gives the arguments that install the result. */
async function ceremony(config: string, root: TestCa) {
  const cert = signOffline(await admin(config, 'intermediate', 'csr'), root);
  const directory = scratch({ 'root.pem': root.cert, 'mesh.pem': cert });
  const install = ['intermediate', 'install', join(directory, 'root.pem'), join(directory, 'mesh.pem')];
  return { serial: readCertificates(cert)[0].serial, install };
}

test('an intermediate is installed, renewed while the server runs, and replaced in an emergency', async () => {
  const settings = { dataDir: scratch(), authority: { mode: 'intermediate' } };
  const [config, root, other] = [writeConfig(settings), makeCa(), makeCa()];
  const attempt = (...args: string[]) => castellan([...args, '--config', config]);
  expect(await adminJson(config, ...(await ceremony(config, root)).install)).toMatchObject({ outcome: 'installed' });
  const ca = await startEmbedded(settings);
  const issuer = async () => (await ca.request()).chain[1].serial;
  expect(opensslVerify(writeCertificates((await ca.request()).chain), root.cert)).toBe('OK');

  const renewal = await ceremony(config, root);
  expect(await attempt(...renewal.install, '--emergency', '--yes')).toMatchObject({ code: 2 });
  expect(await adminJson(config, ...renewal.install)).toMatchObject({ outcome: 'renewed' });
  await expect.poll(issuer).toBe(renewal.serial);

  const move = await ceremony(config, other);
  expect(await attempt(...move.install)).toMatchObject({ code: 3, stderr: expect.stringMatching(/add --rotate/) });
  expect(await attempt(...move.install, '--emergency')).toMatchObject({
    code: 3,
    stderr: expect.stringMatching(/--yes/),
  });
  expect(ca.roots()).toBe(root.cert);
  expect(await adminJson(config, ...move.install, '--emergency', '--yes')).toMatchObject({ outcome: 'replaced' });
  await expect.poll(issuer).toBe(move.serial);
  expect(ca.roots()).toBe(other.cert);
});

test('a self-signed CA rotates to an intermediate under an offline root', async () => {
  const settings = { dataDir: scratch(), authority: { next: { mode: 'intermediate' } } };
  const [config, root, clock] = [writeConfig(settings), makeCa(), movableClock()];
  const ca = await startEmbedded(settings);
  const before = ca.roots();
  const { install, serial } = await ceremony(config, root);
  expect(await adminJson(config, ...install, '--rotate')).toMatchObject({ outcome: 'rotating' });
  await expect.poll(ca.roots).toBe(before + root.cert);

  clock.advance(2 * 3_600_000);
  expect((await (await openTestCore(settings, { clock })).rotation.step()).took).toBe('switch');
  await expect.poll(async () => (await ca.request()).chain[1]?.serial).toBe(serial);
});

test('in another mode the command names the setting', async () => {
  expect(await castellan(['intermediate', 'csr', '--config', writeConfig()])).toMatchObject({
    code: 2,
    stderr: expect.stringMatching(/mode: intermediate/),
  });
});
