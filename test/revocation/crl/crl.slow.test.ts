import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { checkCrls } from '../../../src/app/crls.js';
import { readCertificates } from '../../../src/pki/certificate.js';
import { createCrl, readCrls } from '../../../src/pki/crl.js';
import * as der from '../../../src/pki/der.js';
import { writePem } from '../../../src/pki/pem.js';
import { undoRevocation } from '../../../src/revocation/revocations.js';
import { explain } from '../../../src/runtime/errors.js';
import { DAY, MINUTE } from '../../../src/runtime/time.js';
import { WEB } from '../../support/castellan.js';
import { inDirectory, opensslCrl, startCrlCa } from '../../support/crl.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { openTestCore, startEmbedded } from '../../support/embedded.js';
import { cacerts, makeCa, openssl } from '../../support/openssl.js';
import { bundleOf } from '../../support/pki.js';

const root = makeCa({ keyType: 'RSA-2048' });
const [intermediate, sibling] = [makeCa({}, root), makeCa({}, root)];
const [rootCrl, intermediateCrl, siblingCrl] = [root, intermediate, sibling].map((ca) => opensslCrl(ca));
const delta = opensslCrl(intermediate, { extensions: '2.5.29.27=critical,DER:020101' });
const supplying = (crls?: string) => ({ authority: inDirectory(intermediate, crls) });

/** OpenSSL cannot make one. */
function withoutNextUpdate(pem: string) {
  const [signed, ...signature] = der.DerReader.sequence(readCrls(pem)[0].der).rest();
  const fields = new der.DerReader(signed.content).rest().toSpliced(4, 1);
  const sequence = (parts) => ({ bytes: der.encode(der.SEQUENCE, ...parts.map(({ bytes }) => bytes)) });
  return writePem('X509 CRL', sequence([sequence(fields), ...signature]).bytes);
}

describe("an operator's CRLs", () => {
  test("are relayed clean, however they were saved, and a sibling cluster's with them", async () => {
    const older = opensslCrl(sibling, { args: ['-crl_lastupdate', '20200101000000Z'] });
    const saved = `\uFEFFCertificate Revocation List:\n${rootCrl}${older}${rootCrl}${siblingCrl}${intermediateCrl.trim()}`;
    const ca = await startCrlCa(supplying(saved.replaceAll('\n', '\r\n')));
    expect(await ca.text('/crl.pem')).toBe(intermediateCrl + rootCrl + siblingCrl);
    const other = await startCrlCa({ authority: inDirectory(sibling) });
    for (const { request } of [ca, other]) expect(await ca.verdict(await request())).toBe('OK');
    expect((await other.get('/crl.pem')).status).toBe(404);
  });

  test('survive a half-written file, and give way only to a newer CRL', async () => {
    const { authority } = supplying(intermediateCrl + rootCrl);
    const ca = await startCrlCa({ authority });
    async function supply(crls: string) {
      writeFiles(authority.directory, { 'ca-crl.pem': crls });
      await ca.tick();
      return ca.text('/crl.pem');
    }
    expect(await supply(intermediateCrl + rootCrl.slice(0, 200))).toBe(intermediateCrl + rootCrl);
    expect(ca.problem()).toContain('cut short');
    const older = opensslCrl(root, { args: ['-crl_lastupdate', '20200101000000Z'] });
    expect(await supply(intermediateCrl + older)).toBe(intermediateCrl + rootCrl);
    expect(ca.problem()).toBeUndefined();

    for (const crls of [intermediateCrl + delta + rootCrl, delta + rootCrl]) {
      expect(await supply(crls)).toBe(intermediateCrl + rootCrl);
      expect(ca.problem()).toContain('is a delta CRL');
    }
    const newer = opensslCrl(root, { args: ['-crldays', '60'] });
    expect(await supply(intermediateCrl + newer)).toBe(intermediateCrl + newer);
    rmSync(join(authority.directory, 'ca-crl.pem'));
    await ca.tick();
    expect((await ca.get('/crl.pem')).status).toBe(404);
  });

  test('that are bad do not block good new keys, and the old intermediate keeps its CRL while it has leaves', async () => {
    const { authority } = supplying(intermediateCrl + rootCrl);
    const ca = await startCrlCa({ authority });
    const before = await ca.request();
    writeFiles(authority.directory, { ...cacerts(sibling), 'ca-crl.pem': 'not a CRL' });
    await ca.tick();
    await ca.tick();
    expect((await ca.request()).chain[1].pem).toBe(sibling.cert);
    expect((await ca.get('/crl.pem')).status).toBe(404);
    expect(ca.problem()).toMatch(/no PEM CRL.*needs a CRL/);

    writeFiles(authority.directory, { 'ca-crl.pem': siblingCrl + rootCrl });
    await ca.tick();
    expect(ca.problem()).toBeUndefined();
    for (const svid of [before, await ca.request()]) expect(await ca.verdict(svid)).toBe('OK');
  });
});

describe('our own CRLs', () => {
  test('name what is revoked until that is undone, and are renewed before they expire', async () => {
    const ca = await startCrlCa({ ...supplying(rootCrl), crl: { sign: true } });
    const [web, api] = [await ca.request(), await ca.request({ token: 'api-token' })];
    await ca.revoke(WEB);
    expect(await ca.verdict(web)).toContain('certificate revoked');
    expect(await ca.verdict(api)).toBe('OK');
    await undoRevocation(ca.core.store, { target: WEB });
    await ca.tick();
    expect(await ca.verdict(web)).toBe('OK');

    await ca.after(2.5 * DAY);
    expect(readCrls(await ca.text('/crl.pem'))[0].nextUpdate).toBeGreaterThan(ca.clock() + 3 * DAY);
  });

  test("take in the entries of the operator's CRL for the same CA", async () => {
    const supplied = opensslCrl(intermediate, { serials: ['8abc'] });
    const ca = await startCrlCa({ ...supplying(rootCrl + supplied), crl: { sign: true } });
    const crls = await ca.text('/crl.pem');
    expect(readCrls(crls)).toHaveLength(2);
    expect(crls).not.toContain(supplied);
    expect(openssl(['crl', '-noout', '-text'], { input: crls })).toContain('Serial Number: 8ABC');
  });

  test('revoke under a replaced intermediate, and say so once its key is gone', async () => {
    const { authority } = supplying(rootCrl);
    const ca = await startCrlCa({ authority, crl: { sign: true } });
    const [web, api] = [await ca.request(), await ca.request({ token: 'api-token' })];
    writeFiles(authority.directory, cacerts(sibling));
    await ca.tick();
    await ca.tick();
    await ca.revoke(WEB);
    expect([await ca.verdict(web), await ca.verdict(api)]).toEqual([expect.stringContaining('revoked'), 'OK']);

    await ca.stop();
    const restarted = await startCrlCa(ca.settings, ca.clock);
    await restarted.revoke(api.id);
    await restarted.after(MINUTE);
    expect(await restarted.verdict(web)).toContain('certificate revoked');
    expect(restarted.problem()).toContain(`such as ${api.chain[0].serial}, are in no CRL`);
  });

  test('cover a new root before it signs, and the old one until it has gone', async () => {
    const ca = await startCrlCa({ crl: { sign: true } });
    const count = async () => readCrls(await ca.text('/crl.pem')).length;
    await ca.core.rotation.start();
    for (const step of ['switch', 'finish']) {
      await ca.tick();
      expect(await count()).toBe(2);
      ca.clock.advance(2 * DAY);
      expect((await ca.core.rotation.step()).took).toBe(step);
    }
    await ca.tick();
    expect(await count()).toBe(1);
  });

  test('are served as DER at the distribution point of each certificate that we sign', async () => {
    const distributionPoint = 'http://ca.example/crl/';
    const ca = await startCrlCa({ authority: { signing: 'delegated' }, crl: { sign: true, distributionPoint } });
    const { chain } = await ca.request();
    const issuers = [chain[1], ...readCertificates(await ca.text('/bundle.pem'))];
    for (const [index, { pem }] of chain.entries()) {
      const text = openssl(['x509', '-noout', '-ext', 'crlDistributionPoints'], { input: pem });
      const reply = await ca.get(/URI:http:\/\/ca\.example(\S+)/.exec(text)[1]);
      expect(reply.headers.get('content-type')).toBe('application/pkix-crl');
      const input = Buffer.from(await reply.arrayBuffer());
      const [crl] = readCrls(openssl(['crl', '-inform', 'DER'], { input }));
      expect(crl.isIssuedBy(issuers[index])).toBe(true);
    }
    expect((await ca.get('/crl/unknown.crl')).status).toBe(404);
  });

  test('can be long', async () => {
    const bundle = bundleOf(root);
    const revoked = Array.from({ length: 20_000 }, (_, n) => ({ serial: (0x800000 + n).toString(16), at: Date.now() }));
    const pem = await createCrl(bundle, { number: 1, thisUpdate: Date.now(), nextUpdate: Date.UTC(2051, 0), revoked });
    const [crl] = readCrls(pem);
    expect([crl.isIssuedBy(bundle.certificate), crl.nextUpdate]).toEqual([true, Date.UTC(2051, 0)]);
    expect(openssl(['crl', '-noout', '-nextupdate'], { input: pem })).toContain('2051');
  });
});

const beside = (crl: string) => supplying(rootCrl + intermediateCrl + crl);
const indirect =
  'issuingDistributionPoint=critical,@point\n[point]\nfullname=URI:http://ca.example/a\nindirectCRL=TRUE';

test.each([
  ['a root without a CRL', () => supplying(intermediateCrl), /Test Root.*needs a CRL/],
  [
    'our own CRL alone beneath an offline root',
    () => ({ ...supplying(), crl: { sign: true } }),
    /Test Root.*ca-crl\.pem/,
  ],
  [
    'a CRL under the right name but another key',
    () => ({ authority: inDirectory(makeCa({ name: 'Twin' }, root), rootCrl + opensslCrl(makeCa({ name: 'Twin' }))) }),
    /Twin.*needs/,
  ],
  ['a file that is not a CRL', () => supplying(root.cert), /ca-crl\.pem cannot be used.*no PEM CRL/],
  ['version 1', () => beside(opensslCrl(sibling, { number: false, extensions: '' })), /is version 1.*crlnumber/],
  ['a delta with no base', () => supplying(rootCrl + delta), /is a delta CRL.*supply a complete CRL/],
  ['an indirect CRL', () => beside(opensslCrl(sibling, { extensions: indirect })), /indirect CRL.*each CA sign/],
  ['no nextUpdate', () => beside(withoutNextUpdate(siblingCrl)), /has no nextUpdate.*issue it again/],
  [
    'an unknown critical extension',
    () => beside(opensslCrl(sibling, { extensions: '1.2.3=critical,DER:0500' })),
    /critical/,
  ],
  [
    'a new root beside supplied CRLs',
    () => ({ crl: { file: join(scratch({ rootCrl }), 'rootCrl') } }),
    /set crl\.sign/,
  ],
  [
    'a distribution point with no CRLs',
    () => ({ crl: { distributionPoint: 'http://ca.example/crl' } }),
    /no CRL to serve/,
  ],
  [
    'a short issuer secret',
    () => ({ authority: { signing: 'delegated' }, crl: { sign: true, issuerSecret: 'short' } }),
    /crl\.issuerSecret cannot be used/,
  ],
  [
    'a CA that may not sign CRLs, as istiod makes them',
    () => ({
      authority: inDirectory(makeCa({ extensions: ['basicConstraints=critical,CA:TRUE', 'keyUsage=keyCertSign'] })),
      crl: { sign: true },
    }),
    /lacks cRLSign/,
  ],
])('the check, which writes nothing, and the start both refuse %s', async (_name, settingsOf, message) => {
  const settings = settingsOf();
  const core = await openTestCore(settings);
  await expect(checkCrls(core).catch((error) => Promise.reject(explain(error)))).rejects.toMatch(message);
  expect(await core.store.kinds()).toEqual([]);
  await expect(startEmbedded(settings).catch((error) => Promise.reject(explain(error)))).rejects.toMatch(message);
});
