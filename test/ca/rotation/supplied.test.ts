import { expect, test } from 'vitest';
import { openAuthority } from '../../../src/ca/authority.js';
import { createJoinToken } from '../../../src/enrolment/join-tokens.js';
import { createCsr } from '../../../src/pki/create-csr.js';
import { readCsr } from '../../../src/pki/csr.js';
import { newLineage } from '../../../src/pki/serial.js';
import { generateKey, localSigner } from '../../../src/pki/signer.js';
import { DAY, HOUR } from '../../../src/runtime/time.js';
import { WEB } from '../../support/castellan.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { movableClock, openTestCore } from '../../support/embedded.js';
import { cacerts, makeCa, opensslVerify } from '../../support/openssl.js';

// Root changes where files supply the CA.

const csr = readCsr(await createCsr(localSigner(await generateKey('P-256'))));
const [oldRoot, newRoot] = [makeCa(), makeCa()];
const [oldCa, renewedCa, newCa] = [makeCa({}, oldRoot), makeCa({}, oldRoot), makeCa({}, newRoot)];
const inDirectory = (ca) => ({ mode: 'intermediate', directory: scratch(cacerts(ca)) });

async function replica(authoritySettings, { dataDir = scratch(), clock = movableClock() } = {}) {
  const core = await openTestCore({ dataDir, authority: authoritySettings }, { clock });
  const authority = await openAuthority(core);
  async function follow() {
    for (let poll = 0; poll < 2; poll++) await authority.followSources();
    await authority.followRecord();
  }
  return {
    ...core,
    dataDir,
    clock,
    follow,
    async issue() {
      await follow();
      const { chain, trust } = await authority.issue({ id: WEB, hosts: [], csr, lineage: newLineage(), ttl: DAY });
      return { issuer: chain[1], chain: chain.join(''), roots: trust.rootsPem };
    },
    async step() {
      clock.advance(2 * DAY);
      return (await core.rotation.step()).took;
    },
    problem: () => core.problems.current().get('authority.source'),
  };
}

test('a new intermediate under the same root takes effect at once', async () => {
  const settings = inDirectory(oldCa);
  const ca = await replica(settings);
  writeFiles(settings.directory, cacerts(renewedCa));
  expect(await ca.issue()).toMatchObject({ issuer: renewedCa.cert, roots: oldRoot.cert });
});

test('files under another root are held back, with a message that names the safe way', async () => {
  const settings = inDirectory(oldCa);
  const ca = await replica(settings);
  writeFiles(settings.directory, { ...cacerts(newCa), 'root-cert.pem': oldRoot.cert + newRoot.cert });
  expect(await ca.issue()).toMatchObject({ issuer: oldCa.cert, roots: oldRoot.cert });
  expect(ca.problem()).toMatch(/held back.*authority\.next.*castellan rotate start/);
  await expect(replica(settings, ca)).rejects.toThrow('held back');

  writeFiles(settings.directory, cacerts(oldCa));
  await ca.follow();
  expect(ca.problem()).toBeUndefined();
});

test('a root that was added to the files long enough ago may be switched to, and the old one stays until it is not needed', async () => {
  const settings = inDirectory(oldCa);
  const ca = await replica(settings);
  writeFiles(settings.directory, { 'root-cert.pem': oldRoot.cert + newRoot.cert });
  expect((await ca.issue()).roots).toBe(oldRoot.cert + newRoot.cert);
  ca.clock.advance(2 * DAY);
  await ca.issue();
  writeFiles(settings.directory, cacerts(newCa));
  expect(await ca.issue()).toMatchObject({ issuer: newCa.cert, roots: newRoot.cert + oldRoot.cert });
  expect((await ca.rotation.step()).took).toBeUndefined();
  expect(await ca.step()).toBe('finish');
  expect((await ca.issue()).roots).toBe(newRoot.cert);
});

test.each([
  ['an intermediate', () => inDirectory(oldCa)],
  ['a self-signed CA', () => ({ mode: 'self-signed' })],
])('%s moves to the intermediate in authority.next, across restarts', async (_name, from) => {
  const settings = { ...from(), next: inDirectory(newCa) };
  let ca = await replica(settings);
  const before = await ca.issue();
  expect(before.roots).not.toContain(newRoot.cert);

  await ca.rotation.start();
  ca = await replica(settings, ca);
  const publishing = await ca.issue();
  expect(publishing).toMatchObject({ issuer: before.issuer, roots: before.roots + newRoot.cert });
  expect(await ca.step()).toBe('switch');
  ca = await replica(settings, ca);
  expect(await ca.issue()).toMatchObject({ issuer: newCa.cert, roots: newRoot.cert + before.roots });
  expect(await ca.step()).toBe('finish');

  for (const restarted of [await replica(settings, ca), await replica(settings.next, ca)]) {
    expect(await restarted.step()).toBeUndefined();
    const { chain, roots } = await restarted.issue();
    expect(roots).toBe(newRoot.cert);
    expect(opensslVerify(chain, roots, '-no_check_time')).toBe('OK');
    expect(restarted.problem()).toBeUndefined();
  }
});

test('an intermediate moves to a self-signed root', async () => {
  const settings = { ...inDirectory(oldCa), next: { mode: 'self-signed' } };
  const ca = await replica(settings);
  await ca.rotation.start();
  expect([await ca.step(), await ca.step()]).toEqual(['switch', 'finish']);
  ca.clock.advance(2 * DAY);
  const { roots, issuer } = await (await replica(settings, ca)).issue();
  expect(issuer).toBeUndefined();
  expect(roots).not.toContain(oldRoot.cert);
});

test('a change of mode alone never leaves the old CA signing in silence', async () => {
  const ca = await replica({ mode: 'self-signed' });
  await ca.issue();
  await expect(replica(inDirectory(newCa), ca)).rejects.toThrow('held back');
  const other = await replica(inDirectory(oldCa));
  await expect(replica({ mode: 'self-signed' }, other)).rejects.toThrow('neither authority nor authority.next');
});

test('there is no switch to material that cannot sign', async () => {
  const next = inDirectory(newCa);
  const ca = await replica({ ...inDirectory(oldCa), next });
  await ca.rotation.start();
  writeFiles(next.directory, { 'ca-key.pem': oldCa.key });
  await ca.follow();
  await expect(ca.step()).rejects.toThrow('does not match');
  expect((await ca.issue()).issuer).toBe(oldCa.cert);
});

test('with no cross-signed certificate, the switch waits for a join token that pins only the old root', async () => {
  const ca = await replica({ ...inDirectory(oldCa), next: inDirectory(newCa) });
  const { record } = await ca.rotation.start();
  const createdAt = ca.clock();
  await createJoinToken(ca.store, {
    id: WEB,
    pins: record.current.anchors,
    uses: 1,
    createdAt,
    expiresAt: createdAt + 2 * DAY + HOUR,
  });
  expect([await ca.step(), await ca.step()]).toEqual([undefined, 'switch']);
});

test('a root that was dropped in an emergency does not come back from the files', async () => {
  const settings = inDirectory(oldCa);
  const ca = await replica(settings);
  writeFiles(settings.directory, { ...cacerts(newCa), 'root-cert.pem': oldRoot.cert + newRoot.cert });
  await ca.follow();
  await ca.rotation.emergency((await ca.rotation.step()).record.epoch, { keepNew: false });
  expect(await ca.issue()).toMatchObject({ issuer: newCa.cert, roots: newRoot.cert });

  ca.clock.advance(5 * DAY);
  writeFiles(settings.directory, cacerts(oldCa));
  expect(await ca.issue()).toMatchObject({ issuer: newCa.cert, roots: newRoot.cert });
  expect(ca.problem()).toContain('stays distrusted');
});
