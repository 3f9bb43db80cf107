import { renameSync, writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { openAuthority } from '../../../src/ca/authority.js';
import { requireRecord } from '../../../src/ca/continuity/creation.js';
import { createJoinToken } from '../../../src/enrolment/join-tokens.js';
import { createCsr } from '../../../src/pki/create-csr.js';
import { readCsr } from '../../../src/pki/csr.js';
import { newLineage } from '../../../src/pki/serial.js';
import { generateKey, localSigner } from '../../../src/pki/signer.js';
import { NeedsOperator } from '../../../src/runtime/errors.js';
import { DAY, HOUR, SECOND } from '../../../src/runtime/time.js';
import { WEB } from '../../support/castellan.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../../support/embedded.js';
import { cacerts, makeCa } from '../../support/openssl.js';
import { startSigner } from '../../support/signer.js';

// Rotations in which a setting, a file or an upstream goes wrong on the way.

const csr = readCsr(await createCsr(localSigner(await generateKey('P-256'))));
const [OLD, NEW] = [makeCa({}, makeCa({ days: 100 })), makeCa({}, makeCa())];
const inDirectory = (ca, files = {}) => ({ mode: 'intermediate', directory: scratch({ ...cacerts(ca), ...files }) });
const order = () => ({ id: WEB, hosts: [], csr, lineage: newLineage(), ttl: DAY });

/** One store and one clock. Each `open` is another process. */
function ca() {
  const [dataDir, clock] = [scratch(), movableClock()];
  const open = (authority, settings = {}) => openTestCore({ dataDir, authority, ...settings }, { clock });
  async function step({ rotation }) {
    clock.advance(2 * DAY);
    return (await rotation.step()).took;
  }
  return { dataDir, clock, open, step };
}

async function emergency(core, keepNew = false) {
  return core.rotation.emergency((await requireRecord(core)).epoch, { keepNew });
}

async function tokenOf(core, ttl: number) {
  const { current, other } = await requireRecord(core);
  const [pins, createdAt] = [[...current.anchors, ...(other?.anchors ?? [])], core.clock()];
  return createJoinToken(core.store, { id: WEB, pins, uses: 1, createdAt, expiresAt: createdAt + ttl });
}

test('after an emergency, a join token that the thief could have been sent is refused', async () => {
  const ca = await startEmbedded();
  const core = await openTestCore({ dataDir: ca.config.dataDir });
  const pinsOld = await tokenOf(core, HOUR);
  await core.rotation.start();
  const pinsBoth = await tokenOf(core, HOUR);
  const { record } = await emergency(core, true);
  const roots = record.current.roots[0].pem;
  await expect.poll(() => ca.roots()).toBe(roots);
  const fresh = await tokenOf(core, HOUR);
  await expect.poll(async () => (await ca.request({ token: fresh, roots })).id).toBe(WEB);
  for (const token of [pinsOld, pinsBoth])
    await expect(ca.request({ token, roots })).rejects.toMatchObject({ reason: 'token_revoked' });
});

test('after an emergency, a join token is refused if a root that it pins had cross-signed the stolen one', async () => {
  const clock = movableClock();
  const settings = { rotation: { auto: false, minWait: '1s' } };
  const ca = await startEmbedded(settings, { clock });
  const core = await openTestCore({ ...settings, dataDir: ca.config.dataDir }, { clock });
  const token = await tokenOf(core, 10 * DAY);
  await core.rotation.start();
  for (const step of ['switch', 'finish']) {
    clock.advance(2 * SECOND);
    expect((await core.rotation.step()).took).toBe(step);
  }
  const roots = (await emergency(core)).record.current.roots[0].pem;
  await expect.poll(() => ca.request({ token, roots }).catch(({ reason }) => reason)).toBe('token_revoked');
});

test('settings under which every new root would be due for rotation at once are refused', async () => {
  const rotation = { lifeLeft: '1y' };
  for (const authority of [{ rootTtl: '1y' }, { ...inDirectory(OLD), next: { rootTtl: '90d' } }])
    await expect(openTestCore({ authority, rotation })).rejects.toThrow(/rotation\.lifeLeft.*rootTtl/);
});

test('an emergency keeps the root of the rotation under way only when it is asked to', async () => {
  const core = await ca().open({ ...inDirectory(OLD), next: inDirectory(NEW) });
  await core.rotation.start();
  await expect(emergency(core)).rejects.toThrow('--keep-new');
  expect((await emergency(core, true)).record.current.roots).toMatchObject([{ pem: NEW.root }]);
});

test('a replica that cannot sign under the root that an emergency left does not go on under the stolen one', async () => {
  const { clock, open } = ca();
  const signer = await startSigner(clock, OLD);
  writeFileSync(signer.roots, OLD.root + NEW.root);
  const core = await open(signer.intermediate);
  const authority = await openAuthority(core);
  writeFileSync(signer.roots, NEW.root);
  await authority.issue(order());
  for (let poll = 0; poll < 2; poll++) await authority.followSources();
  signer.ca = NEW;
  await emergency(core, true);
  signer.status = 400;
  await authority.followRecord();
  expect(authority.view().trust.rootsPem).toBe(NEW.root);
  await expect(authority.issue(order())).rejects.toMatchObject({ reason: 'ca_not_ready' });
});

test('a rotation can be aborted, and looked at, when the new material has gone bad', async () => {
  const { open, step } = ca();
  const settings = { ...inDirectory(OLD), next: inDirectory(NEW) };
  const core = await open(settings);
  await core.rotation.start();
  expect(await step(core)).toBe('switch');
  writeFiles(settings.next.directory, { 'ca-key.pem': '' });
  expect((await (await open(settings)).rotation.abort()).record.current.roots).toMatchObject([{ pem: OLD.root }]);
  const job = await open(settings);
  expect(await step(job)).toBe('finish');
  expect(await job.rotation.plan(await requireRecord(job))).toMatchObject({ step: 'start' });
});

test('bad material under authority.next is named when the rotation to it falls due', async () => {
  const { clock, open } = ca();
  const core = await open({ ...inDirectory(OLD), next: inDirectory(NEW, { 'ca-key.pem': '' }) });
  await requireRecord(core);
  clock.advance(90 * DAY);
  await expect(core.rotation.step()).rejects.toThrow('ca-key.pem');
});

test('a restart while authority.next cannot be read does not bring the retired root back', async () => {
  const { open, step } = ca();
  const settings = { ...inDirectory(OLD), next: inDirectory(NEW, { 'root-cert.pem': NEW.root + OLD.root }) };
  const core = await open(settings);
  await core.rotation.start();
  expect([await step(core), await step(core)]).toEqual(['switch', 'finish']);
  const before = await requireRecord(core);
  renameSync(`${settings.next.directory}/ca-key.pem`, `${settings.next.directory}/away`);
  await expect(openAuthority(await open(settings))).rejects.toThrow('ca-key.pem is missing');
  expect(await requireRecord(core)).toEqual(before);
});

test('settings that have lost their mode never move an intermediate to a self-signed root', async () => {
  const { clock, open } = ca();
  await openAuthority(await open(inDirectory(OLD)));
  clock.advance(90 * DAY);
  expect((await (await open({})).rotation.step()).record.phase).toBe('stable');
});

test('there is no switch to a key that the settings no longer call for', async () => {
  const { open, step } = ca();
  const authority = inDirectory(OLD);
  await (await open({ ...authority, next: { mode: 'self-signed' } })).rotation.start();
  await expect(step(await open(authority))).rejects.toThrow('neither authority nor authority.next');
});

test('the wait of an aborted rotation does not hold up the next', async () => {
  const { open, step } = ca();
  const slow = await open({}, { rotation: { minWait: '1y' } });
  await openAuthority(slow);
  await slow.rotation.start();
  await slow.rotation.abort();
  const core = await open({});
  await core.rotation.start();
  expect(await step(core)).toBe('switch');
});

test('the alarm is raised when a join token holds the switch up until the root has expired', async () => {
  const core = await ca().open({ ...inDirectory(OLD), next: inDirectory(NEW) });
  await tokenOf(core, 200 * DAY);
  const { record } = await core.rotation.start();
  expect((await core.rotation.plan(record)).alarm).toContain('castellan token revoke');
});

test('a start under a supplied root that has expired calls for a person, and names the way out', async () => {
  const { clock, open } = ca();
  const settings = inDirectory(OLD);
  await openAuthority(await open(settings));
  clock.advance(101 * DAY);
  const error = await openAuthority(await open(settings)).catch((thrown) => thrown);
  expect(error).toBeInstanceOf(NeedsOperator);
  expect(error.message).toContain('rotate emergency');
});
