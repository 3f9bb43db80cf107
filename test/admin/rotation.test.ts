import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { trustBundle } from '../../src/admin/bundle.js';
import {
  previewEmergency,
  previewRotation,
  rotate,
  rotateInEmergency,
  showRotation,
} from '../../src/admin/rotation.js';
import { createToken } from '../../src/admin/tokens.js';
import { enroll } from '../../src/agent/identity/enroll.js';
import { ensureRecord } from '../../src/ca/continuity/creation.js';
import { readCertificates, writeCertificates } from '../../src/pki/certificate.js';
import { NeedsOperator } from '../../src/runtime/errors.js';
import { DAY, MINUTE, SECOND } from '../../src/runtime/time.js';
import { WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../support/embedded.js';
import { cacerts, makeCa } from '../support/openssl.js';
import { identityOf } from '../support/pipeline.js';

const keysOf = ({ dataDir }) => readdirSync(join(dataDir, 'keys'));

/** Settings whose root was made `age` ago. */
async function withRoot(age: number, settings = {}) {
  const all = { ...settings, dataDir: scratch() };
  await ensureRecord(await openTestCore(all, { clock: () => Date.now() - age }));
  return all;
}

async function emergency(core, keepNew = false) {
  return rotateInEmergency(core, { epoch: (await previewEmergency(core, { keepNew })).epoch, keepNew });
}

async function expectNeedsOperator(attempt, message) {
  await expect(attempt).rejects.toThrow(NeedsOperator);
  await expect(attempt).rejects.toThrow(message);
}

test('jobs that run at once take a due step once, and make one key', async () => {
  const settings = await withRoot(10 * DAY, { rotation: { maxAge: '7d' } });
  const jobs = await Promise.all([1, 2, 3].map(() => openTestCore(settings)));
  const runs = await Promise.all(jobs.map((core) => rotate(core, 'step')));
  expect(runs.map(({ phase }) => phase)).toEqual(['publishing', 'publishing', 'publishing']);
  expect(runs.filter(({ took }) => took)).toHaveLength(1);
  expect(keysOf(settings)).toHaveLength(2);
});

test('the status names the identities that hold a phase up, and an abort drops the new root', async () => {
  const settings = await withRoot(0);
  const [ca, core] = [await startEmbedded(settings), await openTestCore(settings)];
  const { roots } = await ca.request({ token: 'web-token' });
  await rotate(core, 'start');
  await ca.tick();
  expect(readCertificates(ca.roots())).toHaveLength(2);
  await ca.request({ token: 'api-token' });
  expect(await showRotation(core)).toMatchObject({
    phase: 'publishing',
    next: { step: 'switch', due: false },
    holders: [{ id: WEB, count: 1 }],
  });
  expect((await rotate(core, 'abort')).phase).toBe('stable');
  await ca.tick();
  expect(ca.roots()).toBe(writeCertificates(roots));
});

test('after two rotations to another algorithm, the first root and a token made under it still reach the CA', async () => {
  // The rotations end before the present, so that a client's real clock accepts what they leave.
  const clock = movableClock();
  clock.advance(-10 * MINUTE);
  const rotation = { minWait: '1s', clockSkew: '1s', destroyKeys: true };
  const first = await withRoot(10 * MINUTE, { certificates: { maxTtl: '2s' }, rotation });
  const settings = { ...first, authority: { keyType: 'RSA-2048' } };
  const core = await openTestCore(settings, { clock });
  const [{ pem: firstRoot }, { token }] = [await trustBundle(core), await createToken(core, { id: WEB })];
  const ca = await startEmbedded(settings, { clock });
  for (const _ of [1, 2]) {
    const { other } = await rotate(core, 'start');
    for (const _step of ['switch', 'finish']) {
      await ca.tick();
      clock.advance(30 * SECOND);
      await ca.tick();
    }
    await ca.tick();
    expect(readCertificates(ca.roots()).map(({ fingerprint }) => fingerprint)).toEqual([other[0].sha256]);
  }
  clock.advance(Date.now() - clock());
  const { roots } = await ca.request({ token: 'web-token', roots: firstRoot });
  expect(roots.map(({ publicKey }) => publicKey.asymmetricKeyType)).toEqual(['rsa']);
  expect((await enroll({ server: ca.address, token, directory: scratch() })).id).toBe(WEB);
  expect(keysOf(settings)).toHaveLength(1);
  expect(ca.audited('key-destroyed')).toHaveLength(2);
});

test('an emergency cuts off all that the old root could do', async () => {
  const settings = await withRoot(0);
  const [ca, core] = [await startEmbedded(settings), await openTestCore(settings)];
  const enrol = ({ token }) => enroll({ server: ca.address, token, directory: scratch() });
  const machine = await enrol(await createToken(core, { id: WEB }));
  const unspent = await createToken(core, { id: WEB });
  const oldRoot = writeCertificates(machine.roots);

  await emergency(core);
  await ca.tick();
  const { id, roots } = await ca.request({ token: 'web-token', roots: (await trustBundle(core)).pem });
  expect(id).toBe(WEB);
  expect(roots.map(({ pem }) => pem)).not.toContain(oldRoot);
  await expect(ca.request({ identity: identityOf(machine) })).rejects.toMatchObject({ kind: 'unauthenticated' });
  await expect(ca.request({ token: 'web-token', roots: oldRoot })).rejects.toMatchObject({ reason: 'unreachable' });
  await expect(enrol(unspent)).rejects.toThrow('the token was not sent');
});

test('a CA whose root has expired says so, and recovers without the old key', async () => {
  const settings = await withRoot(20 * DAY, { authority: { rootTtl: '10d' } });
  await expectNeedsOperator(startEmbedded(settings), 'rotate emergency');
  await expectNeedsOperator(rotate(await openTestCore(settings), 'step'), 'rotate emergency');
  const [keystore, previousKeystore] = [1, 2].map(() => ({ type: 'file', directory: scratch() }));
  const elsewhere = { dataDir: settings.dataDir, keystore, previousKeystore };
  await emergency(await openTestCore(elsewhere));
  expect((await (await startEmbedded(elsewhere)).request()).id).toBe(WEB);
});

test('a preview fails as the real step would, with no root to move to', async () => {
  const core = await openTestCore({ authority: { mode: 'intermediate', directory: scratch(cacerts(makeCa())) } });
  await expectNeedsOperator(previewRotation(core, 'start'), 'there is no new root to move to');
  await expectNeedsOperator(previewEmergency(core, { keepNew: false }), 'there is no new root to move to');
});
