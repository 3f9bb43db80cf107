import { describe, expect, it } from 'vitest';
import { openAuthority } from '../../../src/ca/authority.js';
import { delegatedIssuer } from '../../../src/ca/issuers/delegated-issuer.js';
import { issuerNotes } from '../../../src/ca/replica-notes.js';
import { createCsr } from '../../../src/pki/create-csr.js';
import { readCsr } from '../../../src/pki/csr.js';
import { newLineage } from '../../../src/pki/serial.js';
import { localSigner } from '../../../src/pki/signer.js';
import { parseSpiffeId } from '../../../src/pki/spiffe-id.js';
import { DAY, HOUR, MINUTE } from '../../../src/runtime/time.js';
import { WEB, writeConfig } from '../../support/castellan.js';
import { admin } from '../../support/command.js';
import { scratch } from '../../support/directory.js';
import { movableClock, openTestCore, startEmbedded, testContext } from '../../support/embedded.js';
import { filesWithKeys } from '../../support/keystores.js';
import { startKms } from '../../support/kms.js';
import { cacerts, makeCa, opensslVerify } from '../../support/openssl.js';
import { bundleOf, keyOf } from '../../support/pki.js';

const csr = readCsr(await createCsr(localSigner(keyOf('P-256'))));
const REQUEST = { id: parseSpiffeId(WEB), hosts: [], csr, lineage: newLineage(), ttl: DAY };

/** A CA with a KMS root, whose upkeep runs only when the test says. */
async function withKms(settings = {}) {
  const [kms, clock] = [await startKms(), movableClock()];
  const core = await openTestCore({ keystore: kms.settings, ...settings }, { clock });
  const authority = await openAuthority(core);
  return {
    kms,
    core,
    clock,
    authority,
    hoursOfLeaf: async () => Math.round(((await authority.issue(REQUEST)).notAfter - clock()) / HOUR),
    async after(time: number) {
      clock.advance(time);
      await authority.followSources();
    },
  };
}

describe('with a KMS root', () => {
  it('issues 1,000 leaves with no call to KMS and no key on disk, though KMS stops half way', async () => {
    const { kms, core, authority } = await withKms();
    expect(kms.calls.filter((action) => action === 'Sign')).toHaveLength(2);
    const before = [...kms.calls];
    const issue = () => Promise.all(Array.from({ length: 500 }, () => authority.issue(REQUEST)));
    const grants = await issue();
    await Promise.all([authority.followRecord(), authority.followSources()]);
    expect(kms.calls).toEqual(before);
    kms.stop();
    await Promise.all([authority.followRecord(), authority.followSources()]);
    grants.push(...(await issue()));
    expect(new Set(grants.map(({ serial }) => serial)).size).toBe(1000);
    expect(opensslVerify(grants[999].chain.join(''), grants[999].trust.rootsPem)).toBe('OK');
    expect(filesWithKeys(core.config.dataDir)).toEqual([]);
  });

  it('gives a day of full leaves and a day of shorter ones in an outage, and recovers by itself', async () => {
    const { kms, core, authority, after, hoursOfLeaf } = await withKms();
    kms.fail('Sign', 'DisabledException');
    await after(3 * DAY);
    expect(core.problems.current().get('issuer')).toMatch(/cannot renew the issuer .* is disabled/);
    expect([await hoursOfLeaf(), authority.notReadyReason()]).toEqual([24, undefined]);
    await after(20 * HOUR);
    expect(await hoursOfLeaf()).toBe(4);
    await after(5 * HOUR);
    await expect(hoursOfLeaf()).rejects.toMatchObject({ kind: 'unavailable' });
    expect(authority.notReadyReason()).toBeDefined();
    kms.heal();
    await after(MINUTE);
    expect([await hoursOfLeaf(), core.problems.current().size]).toEqual([24, 0]);
  });

  it('goes on serving, and says for how long in its metrics and in status', async () => {
    const [kms, clock] = [await startKms(), movableClock()];
    const settings = { keystore: kms.settings, dataDir: scratch() };
    const ca = await startEmbedded(settings, { clock });
    const status = () => admin(writeConfig(settings), 'status');
    kms.stop();
    clock.advance(2.5 * DAY);
    await expect.poll(() => ca.metric('castellan_problem{topic="issuer"}')).toBe(1);
    expect(((await ca.metric('castellan_signing_seconds_left')) ?? 0) / 3600).toBeCloseTo(36, 0);
    expect(await ca.metric('citadel_server_cert_chain_expiry_seconds')).toBeGreaterThan(365 * 24 * 3600);
    expect((await ca.get('/readyz')).status).toBe(200);
    await expect.poll(status).toMatch(/can sign unaided until .*cannot renew the issuer .*ECONNREFUSED/s);
    await ca.stop();
    expect(await status()).not.toContain('unaided');
  });

  it('signs each leaf in KMS with signing: direct, and is unready while that fails', async () => {
    const { kms, authority, after } = await withKms({ authority: { signing: 'direct' } });
    const before = kms.calls.length;
    expect((await authority.issue(REQUEST)).chain).toHaveLength(1);
    expect(kms.calls.slice(before)).toEqual(['Sign']);
    kms.fail('Sign', 'DisabledException', 1);
    await expect(authority.issue(REQUEST)).rejects.toMatchObject({ kind: 'unavailable' });
    expect(authority.notReadyReason()).toBe('the signer is failing');
    await after(0);
    expect(authority.notReadyReason()).toBeUndefined();
  });

  it('uses no issuer that was made while the clock was ahead', async () => {
    const { kms, clock, authority, after } = await withKms();
    await after(30 * DAY);
    kms.fail('Sign', 'DisabledException', 1);
    await after(3 * DAY);
    clock.advance(-33 * DAY);
    await expect(authority.issue(REQUEST)).rejects.toMatchObject({ kind: 'unavailable' });
    await after(0);
    const { chain, trust } = await authority.issue(REQUEST);
    expect(opensslVerify(chain.join(''), trust.rootsPem)).toBe('OK');
  });
});

it('renews at half life, until one lasts as long as its parent', async () => {
  const [parent, clock] = [bundleOf(makeCa({ days: 5 })), movableClock()];
  const issuer = await delegatedIssuer(parent, 4 * DAY, testContext(clock));
  const firstSeen = new Map<string, number>();
  for (let hour = 0; hour < 130; hour += 5, clock.advance(5 * HOUR)) {
    await issuer.refresh();
    if (!firstSeen.has(issuer.path[0].serial)) firstSeen.set(issuer.path[0].serial, hour);
  }
  expect([...firstSeen.values()]).toEqual([0, 50]);
  expect(issuer.path[0]).toMatchObject({ notAfter: parent.notAfter, maxPathLength: 0 });
});

it('names the setting when a path length leaves no room for it', async () => {
  const limited = (length: number) => ({
    extensions: [`basicConstraints=critical,CA:TRUE,pathlen:${length}`, 'keyUsage=critical,keyCertSign'],
  });
  for (const ca of [makeCa(limited(0), makeCa()), makeCa({}, makeCa(limited(1)))]) {
    const authority = { mode: 'intermediate', directory: scratch(cacerts(ca)), signing: 'delegated' };
    await expect(startEmbedded({ authority })).rejects.toThrow('set authority.signing to direct');
  }
});

it('forgets a replica that has gone silent, and keeps one that has not', async () => {
  const clock = movableClock();
  const core = await openTestCore({}, { clock });
  const [killed, running] = [issuerNotes.writer(core), issuerNotes.writer(core)];
  const listed = async () => (await issuerNotes.read(core)).map(({ signsUntil }) => signsUntil).sort();
  await running({ signsUntil: 2 });
  await killed({ signsUntil: 1 });
  expect(await listed()).toEqual([1, 2]);
  clock.advance(6 * MINUTE);
  expect(await listed()).toEqual([]);
  await running({ signsUntil: 2 });
  expect([await listed(), (await core.store.list('issuer-notes')).length]).toEqual([[2], 1]);
});
