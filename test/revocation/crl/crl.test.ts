import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { readCaFiles } from '../../../src/ca/sources/ca-files.js';
import { writeCertificates } from '../../../src/pki/certificate.js';
import { createCrl, readCrls } from '../../../src/pki/crl.js';
import { revoke, undoRevocation } from '../../../src/revocation/revocations.js';
import { DAY } from '../../../src/runtime/time.js';
import { WEB } from '../../support/castellan.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../../support/embedded.js';
import { cacerts, makeCa, openssl, opensslVerify } from '../../support/openssl.js';

function opensslCrl({ key, cert }, ...args: string[]) {
  const config = '[ca]\ndefault_ca=ca\ndatabase=index\ndefault_md=sha256\ndefault_crl_days=30\n';
  const cwd = scratch({ key, cert, config, index: '' });
  return openssl(['ca', '-gencrl', '-config', 'config', '-keyfile', 'key', '-cert', 'cert', ...args], { cwd });
}

/** OpenSSL's verdict when, like Envoy, it wants a list from every CA on the chain. */
async function verdict(ca, { chain }, ...args: string[]) {
  const crls = join(scratch({ crls: await ca.text('/crl.pem') }), 'crls');
  return opensslVerify(
    writeCertificates(chain),
    await ca.text('/bundle.pem'),
    '-crl_check_all',
    '-CRLfile',
    crls,
    ...args,
  );
}

const root = makeCa({ keyType: 'RSA-2048' });
const intermediate = makeCa({}, root);
const [rootCrl, intermediateCrl] = [root, intermediate].map((ca) => opensslCrl(ca));
const inDirectory = (crls?: string, ca = intermediate) => ({
  mode: 'intermediate',
  directory: scratch({ ...cacerts(ca), ...(crls !== undefined && { 'ca-crl.pem': crls }) }),
});
const problem = (ca) => ca.metric('castellan_problem{topic="crl"}');

describe("an operator's lists", () => {
  test('are relayed clean, however they were saved', async () => {
    const saved = `\uFEFFCertificate Revocation List:\n${rootCrl}${rootCrl}${opensslCrl(makeCa())}${intermediateCrl.trim()}`;
    const ca = await startEmbedded({ authority: inDirectory(saved.replaceAll('\n', '\r\n')) });
    expect(await ca.text('/crl.pem')).toBe(intermediateCrl + rootCrl);
    expect(await verdict(ca, await ca.request())).toBe('OK');
  });

  test.each([undefined, '\n'])('are not served when there are none (%j)', async (text) => {
    expect((await (await startEmbedded({ authority: inDirectory(text) })).get('/crl.pem')).status).toBe(404);
  });

  test('survive a half-written file, and give way only to a newer list', async () => {
    const authority = inDirectory(intermediateCrl + rootCrl);
    const ca = await startEmbedded({ authority });
    writeFiles(authority.directory, { 'ca-crl.pem': intermediateCrl + rootCrl.slice(0, 200) });
    await expect.poll(() => problem(ca)).toBe(1);
    writeFiles(authority.directory, {
      'ca-crl.pem': intermediateCrl + opensslCrl(root, '-crl_lastupdate', '20200101000000Z'),
    });
    await expect.poll(() => problem(ca)).toBeUndefined();
    expect(await ca.text('/crl.pem')).toBe(intermediateCrl + rootCrl);

    const newer = opensslCrl(root, '-crldays', '60');
    writeFiles(authority.directory, { 'ca-crl.pem': intermediateCrl + newer });
    await expect.poll(() => ca.text('/crl.pem')).toBe(intermediateCrl + newer);
    rmSync(join(authority.directory, 'ca-crl.pem'));
    await expect.poll(async () => (await ca.get('/crl.pem')).status).toBe(404);
  });

  test('that are bad do not block good new keys, and the old intermediate keeps its list while it has leaves', async () => {
    const authority = inDirectory(intermediateCrl + rootCrl);
    const ca = await startEmbedded({ authority });
    const before = await ca.request();
    const renewed = makeCa({}, root);
    writeFiles(authority.directory, { ...cacerts(renewed), 'ca-crl.pem': 'not a list' });
    await expect.poll(async () => (await ca.request()).chain[1].pem).toBe(renewed.cert);
    await expect.poll(async () => (await ca.get('/crl.pem')).status).toBe(404);
    expect(await problem(ca)).toBe(1);

    writeFiles(authority.directory, { 'ca-crl.pem': opensslCrl(renewed) + rootCrl });
    await expect.poll(() => problem(ca)).toBeUndefined();
    for (const svid of [before, await ca.request()]) expect(await verdict(ca, svid)).toBe('OK');
  });
});

describe('our own lists', () => {
  test('name what is revoked until that is undone, and are renewed before they expire', async () => {
    const clock = movableClock();
    const ca = await startEmbedded({ authority: inDirectory(rootCrl), crl: { sign: true } }, { clock });
    const [web, api] = [await ca.request(), await ca.request({ token: 'api-token' })];
    const { store } = await openTestCore({ dataDir: ca.config.dataDir });
    await revoke(store, { by: 'id', target: WEB, revokedAt: clock() });
    await expect.poll(() => verdict(ca, web)).toContain('certificate revoked');
    expect(await verdict(ca, api)).toBe('OK');
    await undoRevocation(store, { target: WEB });
    await expect.poll(() => verdict(ca, web)).toBe('OK');

    clock.advance(2.5 * DAY);
    await expect.poll(async () => readCrls(await ca.text('/crl.pem'))[0].nextUpdate).toBeGreaterThan(clock() + 3 * DAY);
  });

  test('cover a new root before it signs, and the old one until it has gone', async () => {
    const clock = movableClock();
    const settings = { crl: { sign: true }, rotation: { auto: false } };
    const ca = await startEmbedded(settings, { clock });
    const { rotation } = await openTestCore({ ...settings, dataDir: ca.config.dataDir }, { clock });
    const count = async () => readCrls(await ca.text('/crl.pem')).length;
    await rotation.start();
    await expect.poll(count).toBe(2);
    for (const step of ['switch', 'finish']) {
      expect(await count()).toBe(2);
      clock.advance(2 * DAY);
      expect((await rotation.step()).took).toBe(step);
    }
    await expect.poll(count).toBe(1);
  });

  test('can be long', async () => {
    const bundle = readCaFiles(cacerts(root), { origin: '', trustDomain: 'cluster.local', now: Date.now() });
    const revoked = Array.from({ length: 20_000 }, (_, n) => ({ serial: (0x800000 + n).toString(16), at: Date.now() }));
    const pem = await createCrl(bundle, {
      number: Date.now(),
      thisUpdate: Date.now(),
      nextUpdate: Date.UTC(2051, 0),
      revoked,
    });
    const [crl] = readCrls(pem);
    expect([crl.isIssuedBy(bundle.certificate), crl.nextUpdate]).toEqual([true, Date.UTC(2051, 0)]);
    const cwd = scratch({ pem });
    expect(openssl(['crl', '-in', 'pem', '-noout', '-nextupdate'], { cwd })).toContain('2051');
  });
});

test.each([
  ['a root without a list', () => ({ authority: inDirectory(intermediateCrl) }), /Test Root.*needs a revocation list/],
  [
    'our own list alone beneath an offline root',
    () => ({ authority: inDirectory(), crl: { sign: true } }),
    /Test Root.*ca-crl\.pem/,
  ],
  [
    'a list under the right name but another key',
    () => ({ authority: inDirectory(rootCrl + opensslCrl(makeCa({ name: 'Twin' })), makeCa({ name: 'Twin' }, root)) }),
    /Twin.*needs/,
  ],
  [
    'a file that is not a list',
    () => ({ authority: inDirectory(root.cert) }),
    /ca-crl\.pem cannot be used.*no PEM revocation list/,
  ],
  ['a delegated issuer', () => ({ authority: { signing: 'delegated' }, crl: { sign: true } }), /authority\.signing/],
  [
    'a CA that may not sign lists, as istiod makes them',
    () => ({
      authority: inDirectory(
        undefined,
        makeCa({ extensions: ['basicConstraints=critical,CA:TRUE', 'keyUsage=keyCertSign'] }),
      ),
      crl: { sign: true },
    }),
    /lacks cRLSign/,
  ],
])('the start is refused for %s', async (_name, settings, message) => {
  await expect(startEmbedded(settings())).rejects.toThrow(message);
});
