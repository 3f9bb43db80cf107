import { expect, test } from 'vitest';
import { checkCrls } from '../../../src/app/crls.js';
import { readCrls } from '../../../src/pki/crl.js';
import { DAY, HOUR, MINUTE } from '../../../src/runtime/time.js';
import { WEB } from '../../support/castellan.js';
import { inDirectory, opensslCrl, startCrlCa } from '../../support/crl.js';
import { scratch } from '../../support/directory.js';
import { movableClock, openTestCore } from '../../support/embedded.js';
import { startKms } from '../../support/kms.js';
import { makeCa } from '../../support/openssl.js';
import { startSigner } from '../../support/signer.js';

const DELEGATED = { authority: { signing: 'delegated' }, crl: { sign: true } };
const API_TOKEN = { token: 'api-token' };
const REVOKED = expect.stringContaining('certificate revoked');
const issuerOf = ({ chain }) => chain[1]?.caId;

async function withUpstream(clock) {
  const root = makeCa();
  const signer = await startSigner(clock, root);
  return { signer, crl: opensslCrl(root) };
}
const fileOf = (crls: string) => `${scratch({ crls })}/crls`;

test('replicas share a delegated issuer, and its leaves can be revoked after a restart', async () => {
  const first = await startCrlCa(DELEGATED);
  const [web, api] = [await first.request(), await first.request(API_TOKEN)];
  expect(web.chain).toHaveLength(2);
  await first.stop();

  const second = await startCrlCa(first.settings);
  await second.revoke(WEB);
  expect([await second.verdict(web), await second.verdict(api)]).toEqual([REVOKED, 'OK']);
  expect(issuerOf(await second.request(API_TOKEN))).toBe(issuerOf(web));
  expect(JSON.stringify(await second.core.store.list('crl-issuers'))).not.toContain('PRIVATE KEY');
});

test.each(['crl', 'crl-issuers'])('a damaged %s record fails the check, since it would stop a start', async (kind) => {
  const ca = await startCrlCa(DELEGATED);
  await ca.stop();
  const core = await openTestCore(ca.settings);
  await core.store.put(kind, 'damaged', '{"format":1}');
  await expect(checkCrls(core)).rejects.toThrow(`cannot read the stored record ${kind}/damaged`);
});

test('a renewed issuer signs only once its CRL has been out, and the old CRL stays until its issuer expires', async () => {
  const ca = await startCrlCa(DELEGATED);
  const old = await ca.request();
  await ca.after(2 * DAY + MINUTE);
  const [atPeers, meanwhile] = [await ca.text('/crl.pem'), await ca.request()];
  expect(issuerOf(meanwhile)).toBe(issuerOf(old));

  await ca.after(3 * MINUTE);
  const renewed = await ca.request(API_TOKEN);
  expect(issuerOf(renewed)).not.toBe(issuerOf(old));
  expect(await ca.verdict(renewed, atPeers)).toBe('OK');
  await ca.revoke(WEB);
  expect(await ca.verdict(meanwhile)).toEqual(REVOKED);

  await ca.after(2 * DAY + HOUR);
  expect(readCrls(await ca.text('/crl.pem')).filter((crl) => crl.isIssuedBy(old.chain[1]))).toEqual([]);
});

test('after a root rotation the root signs, until peers have the CRL of the issuer beneath it', async () => {
  const ca = await startCrlCa(DELEGATED);
  await ca.core.rotation.start();
  await ca.after(1.5 * DAY);
  const atPeers = await ca.text('/crl.pem');
  expect((await ca.core.rotation.step()).took).toBe('switch');
  await ca.tick();
  const direct = await ca.request();
  expect([direct.chain.length, await ca.verdict(direct, atPeers)]).toEqual([1, 'OK']);
  await ca.after(3 * MINUTE);
  const delegated = await ca.request();
  expect([delegated.chain.length, await ca.verdict(delegated)]).toEqual([2, 'OK']);
});

test('a replica with another secret relays the CRL that it cannot sign, and reports what that leaves out', async () => {
  const first = await startCrlCa(DELEGATED);
  const [web, api] = [await first.request(), await first.request(API_TOKEN)];
  const second = await startCrlCa({ ...first.settings, crl: { sign: true, issuerSecret: 'x'.repeat(32) } });
  await second.revoke(WEB);
  await second.after(MINUTE);
  expect(second.problem()).toContain('crl.issuerSecret');
  expect(await second.verdict(api)).toBe('OK');

  await first.tick();
  await second.tick();
  expect([await second.verdict(web), second.problem()]).toEqual([REVOKED, undefined]);
});

test('CRLs that are turned on wait for the leaves of an issuer that was only in memory', async () => {
  const before = await startCrlCa({ authority: DELEGATED.authority });
  await before.request();
  await before.stop();
  const ca = await startCrlCa({ ...before.settings, ...DELEGATED });
  expect([(await ca.get('/crl.pem')).status, ca.problem()]).toEqual([404, expect.stringContaining('held back until')]);
  await ca.after(DAY + MINUTE);
  expect([await ca.verdict(await ca.request()), ca.problem()]).toEqual(['OK', undefined]);
});

test('a key in KMS signs leaves itself by default, so that no other key need be stored', async () => {
  const ca = await startCrlCa({ keystore: (await startKms()).settings, crl: { sign: true } });
  const web = await ca.request();
  await ca.revoke(WEB);
  expect([web.chain.length, await ca.verdict(web)]).toEqual([1, REVOKED]);
});

test('a delegated issuer revokes while KMS is down', async () => {
  const kms = await startKms();
  const ca = await startCrlCa({ ...DELEGATED, keystore: kms.settings });
  const web = await ca.request();
  kms.stop();
  await ca.revoke(WEB);
  expect(await ca.verdict(web)).toEqual(REVOKED);
});

test('a delegated issuer has an empty CRL beside supplied ones, and the check stores none', async () => {
  const root = makeCa();
  const settings = { authority: { ...inDirectory(root, opensslCrl(root)), signing: 'delegated' } };
  const core = await openTestCore(settings);
  expect([await checkCrls(core), await core.store.kinds()]).toEqual([expect.stringContaining('every CA'), []]);
  const ca = await startCrlCa(settings);
  const web = await ca.request();
  expect([web.chain.length, await ca.verdict(web)]).toEqual([2, 'OK']);
});

test("an upstream's issuer outlives a restart, and the next upstream's CRL goes out before the switch", async () => {
  const clock = movableClock();
  const [old, next] = [await withUpstream(clock), await withUpstream(clock)];
  const authority = { ...old.signer.intermediate, next: next.signer.intermediate };
  const first = await startCrlCa({ authority, crl: { sign: true, file: fileOf(old.crl + next.crl) } }, clock);
  const web = await first.request();
  await first.stop();
  const ca = await startCrlCa(first.settings, clock);
  await ca.revoke(WEB);
  expect([await ca.verdict(web), old.signer.requests.length]).toEqual([REVOKED, 1]);

  await ca.core.rotation.start();
  await ca.tick();
  const atPeers = await ca.text('/crl.pem');
  await ca.after(1.5 * DAY);
  expect((await ca.core.rotation.step()).took).toBe('switch');
  await ca.tick();
  const api = await ca.request(API_TOKEN);
  expect(issuerOf(api)).not.toBe(issuerOf(web));
  expect(await ca.verdict(api, atPeers)).toBe('OK');
});

test("with no other issuer at hand, callers are told to wait for an upstream issuer's CRL", async () => {
  const clock = movableClock();
  const { signer, crl } = await withUpstream(clock);
  const first = await startCrlCa({ authority: signer.intermediate, crl: { file: fileOf(crl) } }, clock);
  await first.stop();
  const ca = await startCrlCa({ ...first.settings, crl: { file: fileOf(crl), issuerSecret: 'x'.repeat(32) } }, clock);
  await expect(ca.request()).rejects.toMatchObject({ reason: 'ca_not_ready' });
  await ca.after(3 * MINUTE);
  expect(await ca.verdict(await ca.request())).toBe('OK');
});
