import { expect, test } from 'vitest';
import { installIntermediate, intermediateCsr } from '../../src/admin/intermediate.js';
import { readCertificates, writeCertificates } from '../../src/pki/certificate.js';
import { NeedsOperator, UsageError } from '../../src/runtime/errors.js';
import { HOUR } from '../../src/runtime/time.js';
import { scratch } from '../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../support/embedded.js';
import { signOffline } from '../support/offline-root.js';
import { makeCa, opensslVerify, type TestCa } from '../support/openssl.js';

/** Has a CSR signed by `root`, and gives a way to install the result. */
async function ceremony(core, root: TestCa) {
  const certificates = readCertificates(root.cert + signOffline(await intermediateCsr(core), root));
  return {
    serial: certificates[1].serial,
    install: (flags = {}) => installIntermediate(core, { certificates, ...flags }),
  };
}

async function expectRefusal(attempt, type, message) {
  await expect(attempt).rejects.toThrow(type);
  await expect(attempt).rejects.toThrow(message);
}

test('an intermediate is installed, renewed while the server runs, and replaced in an emergency', async () => {
  const settings = { dataDir: scratch(), authority: { mode: 'intermediate' } };
  const [core, root, other] = [await openTestCore(settings), makeCa(), makeCa()];
  expect(await (await ceremony(core, root)).install()).toMatchObject({ outcome: 'installed' });
  const ca = await startEmbedded(settings);
  async function issuer() {
    await ca.tick();
    return (await ca.request()).chain[1].serial;
  }
  expect(opensslVerify(writeCertificates((await ca.request()).chain), root.cert)).toBe('OK');

  const renewal = await ceremony(core, root);
  await expectRefusal(renewal.install({ emergency: true, yes: true }), UsageError, 'under the root in use');
  expect(await renewal.install()).toMatchObject({ outcome: 'renewed' });
  expect(await issuer()).toBe(renewal.serial);

  const move = await ceremony(core, other);
  await expectRefusal(move.install(), NeedsOperator, 'add --rotate');
  await expectRefusal(move.install({ emergency: true }), NeedsOperator, '--yes');
  await ca.tick();
  expect(ca.roots()).toBe(root.cert);
  expect(await move.install({ emergency: true, yes: true })).toMatchObject({ outcome: 'replaced' });
  expect(await issuer()).toBe(move.serial);
  expect(ca.roots()).toBe(other.cert);
});

test('a self-signed CA rotates to an intermediate under an offline root', async () => {
  const settings = { dataDir: scratch(), authority: { next: { mode: 'intermediate' } } };
  const [root, clock] = [makeCa(), movableClock()];
  const ca = await startEmbedded(settings);
  const core = await openTestCore(settings, { clock });
  const before = ca.roots();
  const { install, serial } = await ceremony(core, root);
  expect(await install({ rotate: true })).toMatchObject({ outcome: 'rotating' });
  await ca.tick();
  expect(ca.roots()).toBe(before + root.cert);

  clock.advance(2 * HOUR);
  expect((await core.rotation.step()).took).toBe('switch');
  await ca.tick();
  expect((await ca.request()).chain[1]?.serial).toBe(serial);
});

test('in another mode the error names the setting', async () => {
  await expectRefusal(intermediateCsr(await openTestCore()), UsageError, 'mode: intermediate');
});
