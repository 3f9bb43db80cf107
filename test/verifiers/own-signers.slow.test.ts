import { describe, expect, test } from 'vitest';
import { parseCertificate } from '../../src/pki/certificate.js';
import { createCsr } from '../../src/pki/create-csr.js';
import { readCsr } from '../../src/pki/csr.js';
import { leafSigner } from '../../src/pki/leaf.js';
import { generateKey, localSigner } from '../../src/pki/signer.js';
import { DAY, HOUR } from '../../src/runtime/time.js';
import { API, staticTokens, WEB } from '../support/castellan.js';
import { scratch, writeFiles } from '../support/directory.js';
import { movableClock } from '../support/embedded.js';
import { cacerts, makeCa } from '../support/openssl.js';
import { openTestCa } from '../support/pipeline.js';
import { bundleOf } from '../support/pki.js';
import { startSigner } from '../support/signer.js';

// WEB enrols, and API is listed.

const INVALID = 'unauthenticated certificate_invalid';
const verifiers = [staticTokens(), { type: 'join-token' }, { type: 'client-certificate', ids: [API] }];
const [root, passedOn] = [makeCa(), makeCa()];
const [ours, successor, sibling] = [makeCa({}, root), makeCa({}, root), makeCa({}, root)];
const files = (ca) => ({ ...cacerts(ca), 'root-cert.pem': root.cert + passedOn.cert });
const directory = (ca, signing = 'direct') => ({ mode: 'intermediate', directory: scratch(files(ca)), signing });

/** A leaf from `ca` with the ID, serial and validity of `svid`. */
async function copyOf({ id, chain: [{ serial, notBefore, notAfter }] }, ca, key?) {
  const bundle = bundleOf(ca);
  const csr = readCsr(await createCsr(localSigner(key ?? (await generateKey('P-256')))));
  const leaf = await leafSigner(bundle)({ serial, id, hosts: [], csr, notBefore, notAfter });
  return { chain: [parseCertificate(leaf), ...bundle.intermediates] };
}

async function forgetSigners({ store }) {
  for (const { name, version } of await store.list('signer')) await store.delete('signer', name, version);
}

describe.each([
  ['a ledger', true],
  ['no ledger', false],
])('with %s', (_, ledger) => {
  const open = (authority, { dataDir = scratch(), clock = movableClock() } = {}) =>
    openTestCa({ dataDir, authority, verifiers }, clock, { ledger });

  describe.each([
    ['an intermediate', async () => directory(ours)],
    ['a delegated issuer', async () => directory(ours, 'delegated')],
    ["the root's own key", async () => directory(root)],
    ["a delegated issuer under the root's own key", async () => directory(root, 'delegated')],
    ['an intermediate from an upstream', async () => (await startSigner(Date.now, root)).intermediate],
  ])('and %s', (_, settingsOf) => {
    test("another replica renews our certificates, and not a sibling CA's or a passed-on root's", async () => {
      const [authority, dataDir] = [await settingsOf(), scratch()];
      const [first, second] = [await open(authority, { dataDir }), await open(authority, { dataDir })];
      for (const svid of [await first.enrol(WEB), await first.ask({ token: 'api-token' })]) {
        expect(await second.outcome({ holding: await copyOf(svid, sibling) })).toBe(INVALID);
        expect(await second.outcome({ holding: await copyOf(svid, passedOn) })).toBe(INVALID);
        expect(await second.outcome({ holding: await copyOf(svid, passedOn, svid.key) })).toBe(INVALID);
        expect(await second.outcome({ holding: svid })).toBe('issued');
      }
    });
  });

  test("a sibling Castellan's delegated issuer is not ours", async () => {
    const [ca, other] = [await open(directory(root, 'delegated')), await open(directory(sibling, 'delegated'))];
    expect(await ca.outcome({ holding: await other.ask({ token: 'api-token' }) })).toBe(INVALID);
  });

  test('a leaf that the root above our intermediate signed is not ours', async () => {
    const ca = await open(directory(ours));
    expect(await ca.outcome({ holding: await copyOf(await ca.enrol(WEB), root) })).toBe(INVALID);
  });

  test.each(['direct', 'delegated'])('an earlier intermediate of ours counts after a restart (%s)', async (signing) => {
    const [authority, dataDir] = [directory(ours, signing), scratch()];
    const holding = await (await open(authority, { dataDir })).ask({ token: 'api-token' });
    writeFiles(authority.directory, files(successor));
    const renewed = await (await open(authority, { dataDir })).ask({ holding });
    expect(renewed.chain.at(-1).pem).toBe(successor.cert);
  });

  test('the outgoing root counts while a rotation retires it', async () => {
    const ca = await open({ mode: 'self-signed' });
    await ca.core.rotation.start();
    ca.clock.advance(2 * DAY);
    await ca.authority.followRecord();
    const holding = await ca.ask({ token: 'api-token' });
    expect((await ca.core.rotation.step()).took).toBe('switch');
    await ca.authority.followRecord();
    await forgetSigners(ca.core);
    expect(await ca.outcome({ holding })).toBe('issued');
  });

  test('a machine that a release without signer records enrolled renews, though its signer is gone', async () => {
    const [dataDir, clock] = [scratch(), movableClock()];
    const { intermediate } = await startSigner(clock, root);
    const released = await open(intermediate, { dataDir, clock });
    const [holding, off] = [await released.enrol(WEB), await released.enrol(WEB)];
    await forgetSigners(released.core);
    const upgraded = await open(intermediate, { dataDir, clock });
    expect(await upgraded.outcome({ holding })).toBe('issued');
    clock.advance(DAY + HOUR);
    expect(await upgraded.outcome({ holding: off })).toBe('issued');
  });

  test("an RA renews a listed ID from the upstream's issuing CA before it has issued anything, and from no other", async () => {
    const { ra } = await startSigner(Date.now, ours);
    const holding = await (await open(directory(ours))).ask({ token: 'api-token' });
    const ca = await open(ra);
    await expect.poll(() => ca.outcome({ holding })).toBe('issued');
    expect(await ca.outcome({ holding: await copyOf(holding, sibling) })).toBe(INVALID);
  });
});

test("in RA mode, the upstream's leaf with an enrolled machine's serial and another key does not renew", async () => {
  const ca = await openTestCa({ authority: (await startSigner(Date.now, ours)).ra, verifiers });
  const holding = await ca.enrol(WEB);
  for (const signer of [ours, sibling]) {
    expect(await ca.outcome({ holding: await copyOf(holding, signer) })).toBe(INVALID);
  }
  expect(await ca.outcome({ holding })).toBe('issued');
});
