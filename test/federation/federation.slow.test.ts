import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { checkFederation } from '../../src/app/federation.js';
import { requireRecord } from '../../src/ca/continuity/creation.js';
import { fetchFederatedBundles } from '../../src/client/federated-bundles.js';
import { readBundle } from '../../src/federation/bundle.js';
import { openPeers, ROLLBACK_PATIENCE } from '../../src/federation/peer.js';
import { federationSettings } from '../../src/federation/settings.js';
import { readCertificates, writeCertificates } from '../../src/pki/certificate.js';
import { HOUR, MINUTE, SECOND } from '../../src/runtime/time.js';
import { openSds, openWorkloadApi, readCurrent, startAgentCa, startTestAgent } from '../support/agent.js';
import { scratch } from '../support/directory.js';
import { movableClock, openTestCore } from '../support/embedded.js';
import { fileOf, startPartner, webCertificate } from '../support/federation.js';
import { makeCa } from '../support/openssl.js';

const derOf = (pem: string) => Buffer.concat(readCertificates(pem).map(({ der }) => der));
const entryOf = (pem: string) => ({ use: 'x509-svid', x5c: [new X509Certificate(pem).raw.toString('base64')] });
const bundleOf = (roots: string[], fields = {}) => JSON.stringify({ keys: roots.map(entryOf), ...fields });
const [first, second] = [makeCa().cert, makeCa().cert];
const web = webCertificate();

async function peersOf(peers: object[], ownRoots = first) {
  const clock = movableClock();
  const core = await openTestCore({}, { clock });
  const opened = openPeers(federationSettings.parse({ peers }).peers, core, () => readCertificates(ownRoots));
  return Object.assign(opened[0], { clock, pem: () => writeCertificates(opened[0].roots()) });
}

/** An `https_web` endpoint that says what the test tells it to. */
async function startEndpoint() {
  const reply = { status: 200, body: bundleOf([first]) };
  const server = createServer(web, (_request, response) => response.writeHead(reply.status).end(reply.body));
  await once(server.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void server.close());
  const url = `https://127.0.0.1:${server.address().port}/bundle`;
  return { reply, settings: { trustDomain: 'web.example', url, profile: 'https_web', caFile: web.caFile } };
}

const causeOf = (text: string) => ({ cause: { message: expect.stringContaining(text) } });

test("a peer's roots reach workloads through its rotation, apart from ours, and outlast restarts while it is down", async () => {
  const partner = await startPartner({ rotation: { minWait: '1s' } });
  const ca = await startAgentCa({ federation: { peers: [partner.peer] } });
  const bundles = async () => (await fetchFederatedBundles({ server: ca.address, roots: ca.server.roots() })).bundles;
  const oldRoot = partner.server.roots();
  await expect.poll(bundles).toEqual({ 'partner.example': oldRoot });

  const [sds, api] = [join(scratch(), 'sds'), join(scratch(), 'api')];
  const settings = { ...(await ca.enrolling()), sds: { socket: sds }, workloadApi: { socket: api } };
  const agent = await startTestAgent(settings);
  await agent.svid();
  const stream = openWorkloadApi(api);
  await partner.core.rotation.start();
  await expect.poll(() => partner.server.roots()).not.toContain(oldRoot);
  const newRoot = partner.server.roots();
  const federatedBundles = { 'spiffe://partner.example': derOf(newRoot) };
  await expect.poll(() => stream.messages.at(-1)?.federatedBundles).toEqual(federatedBundles);

  const ours = await ca.server.text('/bundle.pem');
  expect(readCertificates(ours)).toHaveLength(1);
  expect(stream.messages.at(-1).svids[0].bundle).toEqual(derOf(ours));
  expect([readCurrent(settings.out).roots, (await openSds(sds, ['ROOTCA']).secrets(0)).ROOTCA.roots]).toEqual([
    ours,
    ours,
  ]);

  await partner.server.stop();
  await ca.restart();
  expect(await bundles()).toEqual({ 'partner.example': newRoot });
  await expect.poll(() => ca.server.metric('castellan_problem{topic="federation partner.example"}')).toBe(1);
  await ca.server.stop();
  await agent.stop();
  await startTestAgent(settings);
  const resumed = openWorkloadApi(api);
  expect(await resumed.message(0)).toMatchObject({ federatedBundles });

  await ca.restart({ federation: {} });
  await expect.poll(() => resumed.messages.at(-1).federatedBundles).toEqual({});
});

describe('https_spiffe', () => {
  test('an endpoint with another ID, or under another root, is refused', async () => {
    const { peer } = await startPartner();
    await (await peersOf([peer])).fetch();
    const wrongId = await peersOf([{ ...peer, endpointId: 'spiffe://partner.example/other' }]);
    await expect(wrongId.fetch()).rejects.toMatchObject(causeOf('must be a leaf for spiffe://partner.example/other'));
    const wrongRoot = await peersOf([{ ...peer, bundleFile: fileOf(first) }]);
    await expect(wrongRoot.fetch()).rejects.toMatchObject(causeOf('certificate'));
    expect([wrongId.roots(), wrongRoot.roots()]).toEqual([undefined, undefined]);
  });

  test("after the peer's emergency rotation, a new bundle file starts over, and its old root is not trusted", async () => {
    const partner = await startPartner();
    const peer = await peersOf([partner.peer]);
    await peer.fetch();
    await partner.core.rotation.emergency((await requireRecord(partner.core)).epoch, { keepNew: false });
    await partner.restart();
    await expect(peer.fetch()).rejects.toThrow('cannot read');
    writeFileSync(partner.peer.bundleFile, `\uFEFF${bundleOf([partner.server.roots()])}\r\n`);
    await peer.fetch();
    expect(peer.pem()).toBe(partner.server.roots());
  });

  test('an endpoint in our own trust domain is authenticated by our roots', async () => {
    const host = await startPartner({ trustDomain: 'cluster.local' });
    const settings = { ...host.peer, endpointId: 'spiffe://cluster.local/castellan/server', bundleFile: undefined };
    const peer = await peersOf([settings], host.server.roots());
    await peer.fetch();
    expect(peer.pem()).toBe(host.server.roots());
  });
});

describe('https_web', () => {
  test("the certificate must be for the URL's host, from a trusted root", async () => {
    const { settings } = await startEndpoint();
    const unknown = await peersOf([{ ...settings, caFile: undefined }]);
    await expect(unknown.fetch()).rejects.toMatchObject(causeOf('certificate'));
    const misnamed = await peersOf([{ ...settings, url: settings.url.replace('127.0.0.1', 'localhost') }]);
    await expect(misnamed.fetch()).rejects.toMatchObject(causeOf('does not match'));
  });

  test('a bad reply leaves the last good bundle, and an empty one withdraws trust', async () => {
    const { reply, settings } = await startEndpoint();
    const peer = await peersOf([settings]);
    await peer.fetch();
    for (const bad of [
      { status: 503, body: bundleOf([second]) },
      { status: 200, body: '<html>' },
      { body: '{}' },
      { body: bundleOf([second]).slice(0, -9) },
      { body: bundleOf([second, web.cert]) },
      { body: bundleOf([second], { padding: 'x'.repeat(256 * 1024) }) },
    ]) {
      Object.assign(reply, bad);
      await expect(peer.fetch()).rejects.toThrow(settings.url);
      expect(peer.pem()).toBe(first);
    }
    reply.body = bundleOf([]);
    await peer.fetch();
    expect(peer.roots()).toEqual([]);
  });

  test('an older bundle is believed only when the endpoint has kept to it', async () => {
    const { reply, settings } = await startEndpoint();
    const peer = await peersOf([settings]);
    reply.body = bundleOf([second], { spiffe_sequence: 7 });
    await peer.fetch();
    reply.body = bundleOf([first], { spiffe_sequence: 6 });
    await expect(peer.fetch()).rejects.toThrow('older than bundle 7');
    expect(peer.pem()).toBe(second);
    peer.clock.advance(ROLLBACK_PATIENCE);
    await peer.fetch();
    expect(peer.pem()).toBe(first);
  });

  test('the refresh hint is followed, within bounds', async () => {
    const { reply, settings } = await startEndpoint();
    const peer = await peersOf([settings]);
    const intervals = [];
    for (const hint of [90, undefined, 0, 0.001, 1e12]) {
      reply.body = bundleOf([first], { spiffe_refresh_hint: hint });
      await peer.fetch();
      intervals.push(peer.interval());
    }
    expect(intervals).toEqual([90 * SECOND, 5 * MINUTE, 5 * MINUTE, SECOND, HOUR]);
  });
});

test('the check reaches each peer, and stores nothing', async () => {
  const { reply, settings } = await startEndpoint();
  const core = await openTestCore({ federation: { peers: [settings] } });
  expect(await checkFederation(core, [])).toBe('fetched the bundle of web.example');
  expect(await core.store.kinds()).toEqual([]);
  reply.status = 404;
  await expect(checkFederation(core, [])).rejects.toThrow('status 404');
});

test('entries for other uses, or with no certificate, are passed over', () => {
  const keys = [{ ...entryOf(second), use: 'jwt-svid' }, { use: 'x509-svid' }, {}, entryOf(first), entryOf(first)];
  expect(writeCertificates(readBundle(JSON.stringify({ keys })).roots)).toBe(first);
});

const url = 'https://127.0.0.1:1/';
const bySpiffe = { trustDomain: 'a.example', url, profile: 'https_spiffe', endpointId: 'spiffe://a.example/b' };
const byWeb = { trustDomain: 'a.example', url, profile: 'https_web' };

test.each([
  ['our own trust domain', [{ ...byWeb, trustDomain: 'cluster.local' }]],
  ['twice', [byWeb, byWeb]],
  ['must use https://', [{ ...byWeb, url: 'http://127.0.0.1:1/' }]],
  ['user name or password', [{ ...byWeb, url: 'https://a:b@127.0.0.1:1/' }]],
  ['needs a bundleFile', [bySpiffe]],
  ['cannot read roots for a.example', [{ ...bySpiffe, bundleFile: '/no/such/file' }]],
])('settings are refused before any connection: %s', async (message, peers) => {
  await expect(peersOf(peers)).rejects.toThrow(message);
});
