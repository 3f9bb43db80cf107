import { createPublicKey } from 'node:crypto';
import { writeFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { createClient } from '../../../src/client/client.js';
import { readCertificates } from '../../../src/pki/certificate.js';
import { generateKey, spkiOf } from '../../../src/pki/signer.js';
import { DAY, HOUR, MINUTE, SECOND } from '../../../src/runtime/time.js';
import { API, staticTokens, WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../../support/embedded.js';
import { makeCa, openssl, opensslKey } from '../../support/openssl.js';
import { rootsFile, startSigner } from '../../support/signer.js';

const issuer = makeCa({}, makeCa({}, makeCa()));
const stranger = makeCa({}, makeCa());
const otherKey = spkiOf(createPublicKey(await generateKey('P-256')));
const url = (value: string) => ({ type: 'url', value });

async function startRa(settings: object = {}, clock = movableClock()) {
  const signer = await startSigner(clock, issuer);
  return { signer, clock, ca: await startEmbedded({ authority: signer.ra, ...settings }, { clock }) };
}

describe("an upstream's reply", () => {
  test.each([
    ['another key', { spki: otherKey }, /another key/],
    ['another ID', { names: [url(API)] }, /not asked for: URI \S+api/],
    ['a second ID', { names: [url(WEB), url(API)] }, /not asked for/],
    ['a DNS name', { names: [url(WEB), { type: 'dns', value: 'bank.example.com' }] }, /not asked for: host bank/],
    ['an e-mail address', { names: [url(WEB), { type: 'email', value: 'a@example.com' }] }, /another form/],
    ['no name', { names: [] }, /lacks the URI/],
    ['the CA flag', { isCa: true }, /is a CA certificate/],
    ['no clientAuth', { usages: ['1.3.6.1.5.5.7.3.1'] }, /clientAuth/],
    ['a longer life', { notAfter: Date.now() + 30 * DAY }, /1d was asked for|23h59m was asked for/],
    ['no life left', { notBefore: Date.now() - DAY, notAfter: Date.now() - HOUR }, /expired/],
    ['a start in the future', { notBefore: Date.now() + 2 * HOUR }, /not valid until/],
    ['a foreign root, sent along', { ca: { ...stranger, chain: stranger.chain + stranger.root } }, /trusted roots/],
    ['no intermediates', { ca: { ...issuer, chain: '' } }, /trusted roots/],
  ])('with %s is refused', async (_what, terms, cause) => {
    const { signer, ca } = await startRa();
    signer.terms = terms;
    await expect(ca.request()).rejects.toMatchObject({ kind: 'unavailable', reason: 'upstream_reply_invalid' });
    expect(ca.audit()).toMatchObject([{ audit: 'refused', cause: expect.stringMatching(cause) }]);
  });

  test('that outlives its chain is refused', async () => {
    const { signer, ca } = await startRa({ certificates: { defaultTtl: '7d', maxTtl: '7d' } });
    signer.ca = makeCa({ days: 2 }, issuer);
    await expect(ca.request()).rejects.toMatchObject({ reason: 'upstream_reply_invalid' });
    expect(ca.audit()[0].cause).toMatch(/outlives its chain/);
  });

  test('is cleaned of CRLF, stray text, repeats, strangers and the root, and put in order', async () => {
    const { signer, ca } = await startRa();
    const [lower, upper] = readCertificates(issuer.chain);
    signer.mangle = (pem) =>
      [readCertificates(pem)[0].pem, 'subject=x', issuer.root, upper.pem, stranger.root, lower.pem, upper.pem.trim()]
        .join('\n')
        .replaceAll('\n', '\r\n');
    const { chain, roots } = await ca.request();
    expect(chain.slice(1).map(({ pem }) => pem)).toEqual([lower.pem, upper.pem]);
    expect(roots.map(({ pem }) => pem)).toEqual([issuer.root]);
  });

  test('from a clock that is a little ahead is taken', async () => {
    const { signer, ca } = await startRa();
    signer.terms = { notBefore: Date.now() + 45 * SECOND };
    expect((await ca.request()).id).toBe(WEB);
  });
});

test('nothing reaches the upstream for a bad token, a refused caller or a CSR that asks for too much', async () => {
  const { signer, ca } = await startRa();
  const cwd = scratch({ key: opensslKey() });
  const csr = openssl(['req', '-new', '-key', 'key', '-subj', '/CN=admin'], { cwd });
  const client = createClient({ server: ca.address, roots: ca.roots() });
  await expect(client.createCertificate({ csr, token: 'web-token' })).rejects.toMatchObject({
    reason: 'csr_not_forwardable',
  });
  client.close();
  await expect(ca.request({ token: 'wrong' })).rejects.toMatchObject({ kind: 'unauthenticated' });
  await expect(ca.request({ token: 'web-token', impersonate: API })).rejects.toMatchObject({ kind: 'denied' });
  expect(signer.requests.filter(({ uri_sans }) => uri_sans !== ca.config.server.id)).toEqual([]);
});

test('when an upstream refuses a CSR that breaks RFC 5280, the caller is told what may be wrong', async () => {
  const { signer, ca } = await startRa();
  const cwd = scratch({ key: opensslKey() });
  const csr = openssl(['req', '-new', '-key', 'key', '-subj', '/', '-addext', `subjectAltName=URI:${WEB}`], { cwd });
  const client = createClient({ server: ca.address, roots: ca.roots() });
  signer.status = 400;
  await expect(client.createCertificate({ csr, token: 'web-token' })).rejects.toThrow(/names are not critical/);
  client.close();
});

test("a policy rule's names and lifetime go to the upstream", async () => {
  const { ca } = await startRa({
    policy: [{ id: WEB, maxTtl: '1h', dnsNames: ['web.example.com'], ipAddresses: ['10.0.0.7'] }],
  });
  const [leaf] = (await ca.request()).chain;
  expect(leaf.hosts).toEqual(['web.example.com', '10.0.0.7']);
  expect(leaf.notAfter).toBeLessThanOrEqual(Date.now() + HOUR);
});

test('readiness falls in an outage, and comes back with no request to prompt it', async () => {
  const { signer, ca, clock } = await startRa();
  const readiness = async () => {
    clock.advance(5 * SECOND);
    return (await ca.get('/readyz')).status;
  };
  signer.status = 503;
  await expect(ca.request()).rejects.toMatchObject({ kind: 'unavailable', reason: 'upstream_unavailable' });
  expect(signer.requests.filter(({ uri_sans }) => uri_sans === WEB)).toHaveLength(3);
  await expect.poll(readiness).toBe(503);
  signer.status = 200;
  await expect.poll(readiness).toBe(200);
});

test('an upstream that never answers is given up on', async () => {
  const signer = await startSigner();
  signer.status = 'hang';
  const authority = { ...signer.ra, upstream: { ...signer.ra.upstream, timeout: '1s' } };
  const error = await startEmbedded({ authority }).catch((failure) => failure);
  expect(error.cause.cause.message).toMatch(/did not answer within 1s/);
});

test("the server's own certificate is renewed at half of what was granted", async () => {
  const clock = movableClock();
  const signer = await startSigner(clock, issuer);
  signer.terms = { notAfter: clock() + 20 * MINUTE };
  const ca = await startEmbedded({ authority: signer.ra }, { clock });
  const expiry = async () => (await ca.metric('castellan_serving_certificate_expiry_timestamp_seconds')) * SECOND;
  const first = await expiry();
  signer.terms = {};
  clock.advance(11 * MINUTE);
  await expect.poll(expiry).toBeGreaterThan(first + HOUR);
});

describe('the roots file', () => {
  test('keeps its last good roots while it is empty or cut short', async () => {
    const { signer, ca } = await startRa();
    for (const text of ['', issuer.root + stranger.root.slice(0, 200)]) {
      writeFileSync(signer.roots, text);
      await expect.poll(() => ca.metric('castellan_problem{topic="authority.source"}')).toBe(1);
      expect((await ca.request()).roots.map(({ pem }) => pem)).toEqual([issuer.root]);
      writeFileSync(signer.roots, `\uFEFF${issuer.root.replaceAll('\n', '\r\n')}`);
      await expect.poll(() => ca.metric('castellan_problem{topic="authority.source"}')).toBeUndefined();
    }
  });

  test.each([
    ['is missing', () => `${scratch()}/none.pem`, /cannot read \S+none.pem/],
    ['holds a key', () => rootsFile(opensslKey()), /cannot be used as the upstream's roots/],
  ])('stops the start if it %s', async (_what, file, message) => {
    const signer = await startSigner();
    await expect(startEmbedded({ authority: { ...signer.ra, roots: file() } })).rejects.toThrow(message);
  });
});

describe('over another Castellan', () => {
  const RA = 'spiffe://cluster.local/ra/east';
  async function startPair(token: object | string = 'ra-token') {
    const policy = [{ id: RA, mayActFor: [WEB], dnsNames: ['ra.example.com'] }];
    const parent = await startEmbedded({ policy, verifiers: [staticTokens({ 'ra-token': RA })] });
    const upstream = { type: 'create-certificate', server: parent.address, token, timeout: '1m' };
    const authority = { mode: 'ra', roots: rootsFile(parent.roots()), upstream };
    const ca = await startEmbedded({ authority, server: { id: RA, names: ['ra.example.com'] } });
    return { parent, ca, request: (token: string) => ca.request({ token, serverName: 'ra.example.com' }) };
  }

  test('an RA gets the IDs that it was granted, and no others', async () => {
    const { parent, request } = await startPair();
    const { serial } = (await request('web-token')).chain[0];
    expect(parent.audit()).toContainEqual(expect.objectContaining({ serial, caller: RA, id: WEB }));
    await expect(request('api-token')).rejects.toMatchObject({ kind: 'denied', reason: 'upstream_denied' });
  });

  test("an upstream that does not grant the server's names stops the start, and the settings are named", async () => {
    const { ca } = await startPair();
    const { roots, upstream } = ca.config.authority;
    const server = `${upstream.server.host}:${upstream.server.port}`;
    const authority = {
      mode: 'ra',
      roots,
      upstream: { type: upstream.type, server, token: 'ra-token', timeout: '1m' },
    };
    await expect(startEmbedded({ authority, server: { id: RA } })).rejects.toThrow(/server.names.*server.certificate/);
  });

  test("a refusal of the RA's own token reads as an outage, and a replaced token is picked up", async () => {
    const file = `${scratch({ token: 'ra-token\r\n' })}/token`;
    const { ca, request } = await startPair({ file });
    writeFileSync(file, 'stale');
    await expect(request('web-token')).rejects.toMatchObject({ kind: 'unavailable' });
    expect(ca.audit()[0].cause).toMatch(/does not accept upstream.token/);
    writeFileSync(file, 'ra-token');
    expect((await request('web-token')).id).toBe(WEB);
  });
});

const vault = { type: 'vault', address: 'http://127.0.0.1:1', auth: { type: 'token', token: 't' } };
test.each([
  [{ mode: 'ra', upstream: { ...vault, role: 'r' } }, /authority.roots: must name a PEM file/],
  [{ mode: 'ra', roots: 'r', upstream: vault }, /authority.upstream.role/],
  [{ mode: 'ra', roots: 'r', upstream: { type: 'kubernetes', signerName: 'mesh' } }, /must be DOMAIN\/NAME/],
  [
    { mode: 'ra', roots: 'r', upstream: { type: 'kubernetes', signerName: 'kubernetes.io/kubelet-serving' } },
    /own signers/,
  ],
  [{ mode: 'intermediate', upstream: vault }, /authority.roots: must name a PEM file/],
  [{ mode: 'intermediate', upstream: vault, roots: 'r', directory: 'd' }, /cannot go with directory/],
  [{ mode: 'intermediate', roots: 'r', upstream: { type: 'create-certificate' } }, /authority.upstream.type/],
  [{ next: { mode: 'intermediate', roots: 'r' } }, /authority.next.roots: goes only with upstream/],
])('the settings %j are refused', async (authority, message) => {
  await expect(openTestCore({ authority })).rejects.toThrow(message);
});
