import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { existsSync, readFileSync, renameSync, rmSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:net';
import { join } from 'node:path';
import { status } from '@grpc/grpc-js';
import { beforeAll, describe, expect, test } from 'vitest';
import { writeCertificates } from '../../src/pki/certificate.js';
import { writePrivateKey } from '../../src/pki/signer.js';
import { openSds, openWorkloadApi, readIdentity, startAgentCa, startSteppedAgent } from '../support/agent.js';
import { WEB } from '../support/castellan.js';
import { scratch, writeFiles } from '../support/directory.js';
import { makeCa } from '../support/openssl.js';

let ca;
beforeAll(async () => {
  ca = await startAgentCa();
});

async function serving(settings) {
  const directory = scratch();
  const [sds, api] = [join(directory, 'sds'), join(directory, 'run', 'api')];
  const sockets = { sds: { socket: sds }, workloadApi: { socket: api }, http: { listen: '127.0.0.1:0' } };
  const agent = await startSteppedAgent({ ...sockets, ...settings });
  const debug = async (scope: string) => (await agent.get(`/debug/sds/${scope}`)).json();
  return { agent, sds, api, debug };
}

async function svidFiles() {
  const { key, chain, roots } = await ca.server.request();
  return {
    'key.pem': writePrivateKey(key),
    'cert-chain.pem': writeCertificates(chain),
    'root-cert.pem': writeCertificates(roots),
  };
}

describe('SDS', () => {
  test('a secret is sent when there is one and at each renewal, but not for an acknowledgement or a rejection', async () => {
    const settings = await ca.enrolling();
    const { agent, sds } = await serving(settings);
    const [own, trust] = [openSds(sds, ['default']), openSds(sds, ['ROOTCA'])];
    await agent.svid();
    const first = await own.secrets(0);
    const { key, chain, roots } = readIdentity(settings.out);
    expect(first).toEqual({ default: { key, chain } });
    expect(await trust.secrets(0)).toEqual({ ROOTCA: { roots } });

    const { versionInfo, nonce } = own.messages[0];
    own.send({ versionInfo, responseNonce: nonce });
    own.send({ responseNonce: nonce, errorDetail: { message: 'no good' } });
    expect(await agent.logged(/rejected a secret/)).toMatchObject({ proxy: 'test-proxy', cause: 'no good' });
    await agent.whenDue();
    expect((await own.secrets(1)).default.chain).toBe(readIdentity(settings.out).chain);
    expect(own.messages[1].versionInfo).not.toBe(versionInfo);
    expect(own.messages[1].nonce).not.toBe(nonce);

    // The roots had not changed, so the second message on this stream is the answer to this.
    trust.send({ resourceNames: ['ROOTCA', 'default'] });
    expect(Object.keys(await trust.secrets(1))).toEqual(['ROOTCA', 'default']);
  });

  test('a name that is a path elsewhere reads no file, and another type of resource is refused', async () => {
    const mounted = scratch(await svidFiles());
    const { agent, sds } = await serving({ mounted });
    const elsewhere = scratch(await svidFiles());
    const path = `file-cert:${elsewhere}/cert-chain.pem~${elsewhere}/key.pem`;
    expect(Object.keys(await openSds(sds, [path, 'ROOTCA']).secrets(0))).toEqual(['ROOTCA']);
    expect(await agent.logged(/unknown secret/)).toMatchObject({ unknown: [path] });
    const other = openSds(sds, ['default'], 'type.googleapis.com/envoy.config.cluster.v3.Cluster');
    await expect.poll(() => other.error?.code).toBe(status.INVALID_ARGUMENT);
  });

  test('the debug pages list open streams by scope, and never a key', async () => {
    const [files, edge] = [await svidFiles(), makeCa()];
    const gateways = { edge: scratch({ 'tls.key': edge.key, 'tls.crt': edge.cert }) };
    const { sds, debug } = await serving({ mounted: scratch(files), gateways });
    const stream = openSds(sds, ['default', 'ROOTCA', 'edge']);
    await stream.message(0);
    const [workload, gateway] = [await debug('workload'), await debug('gateway')];
    const expiry = new Date(new X509Certificate(files['cert-chain.pem']).validTo).toISOString().replace('.000', '');
    expect(workload.clients).toMatchObject([
      {
        proxy: 'test-proxy',
        resource_name: 'default',
        certificate_chain: files['cert-chain.pem'],
        expire_time: expiry,
      },
      { resource_name: 'ROOTCA', root_cert: files['root-cert.pem'] },
    ]);
    expect(gateway.clients).toMatchObject([{ resource_name: 'edge', certificate_chain: edge.cert }]);
    const shown = JSON.stringify([workload, gateway]);
    for (const secret of ['PRIVATE', files['key.pem'].split('\n')[1], edge.key.split('\n')[1]])
      expect(shown).not.toContain(secret);
    stream.call.cancel();
    await expect.poll(async () => (await debug('workload')).clients).toEqual([]);
  });
});

describe('the Workload API', () => {
  test('both streams send the whole state at once, and again at a renewal', async () => {
    const { agent, api } = await serving(await ca.enrolling());
    const first = await agent.svid();
    const [svids, bundles] = [openWorkloadApi(api), openWorkloadApi(api, 'fetchX509Bundles')];
    const x509SvidKey = first.key.export({ type: 'pkcs8', format: 'der' });
    expect(await svids.message(0)).toEqual({
      svids: [{ spiffeId: WEB, x509Svid: first.chain[0].der, x509SvidKey, bundle: first.roots[0].der }],
      crl: [],
      federatedBundles: {},
    });
    expect(await bundles.message(0)).toEqual({ crl: [], bundles: { 'spiffe://cluster.local': first.roots[0].der } });
    await agent.whenDue();
    expect((await svids.message(1)).svids[0].x509Svid).toEqual((await agent.svid(first)).chain[0].der);
  });

  test('a call without the security header is invalid, and one before there is a certificate is unavailable', async () => {
    const { agent, api } = await serving({ mounted: scratch() });
    const [bare, early] = [openWorkloadApi(api, 'fetchX509Svid', {}), openWorkloadApi(api)];
    await expect
      .poll(() => [bare.error?.code, early.error?.code])
      .toEqual([status.INVALID_ARGUMENT, status.UNAVAILABLE]);
    expect((await agent.get('/readyz')).status).toBe(503);
  });
});

describe('mounted files', () => {
  test('each change is served, and a set that is mismatched, emptied or missing a file is not', async () => {
    const [first, second] = [await svidFiles(), await svidFiles()];
    const mounted = scratch(first);
    const { agent, sds } = await serving({ mounted });
    const stream = openSds(sds, ['default']);
    await stream.message(0);
    writeFiles(mounted, { 'key.pem': second['key.pem'] });
    await agent.logged(/not a pair/);
    writeFiles(mounted, { ...second, 'root-cert.pem': '' });
    await agent.logged(/root-cert.pem: it holds no PEM certificate/);
    rmSync(join(mounted, 'root-cert.pem'));
    await agent.logged(/needs a key, a chain and roots/);
    expect((await agent.get('/readyz')).status).toBe(200);
    writeFiles(mounted, second);
    await agent.after(0);
    expect((await stream.secrets(1)).default).toEqual({ key: second['key.pem'], chain: second['cert-chain.pem'] });
  });

  test("a gateway's files may be saved on Windows, with the chain in another order", async () => {
    const root = makeCa();
    const edge = makeCa({}, root);
    const saved = (pem: string) => `\uFEFFexported\r\n${pem.replaceAll('\n', '\r\n')}`;
    const files = { 'tls.key': saved(edge.key), 'tls.crt': saved(root.cert + edge.cert), 'ca.crt': saved(root.cert) };
    const { sds } = await serving({ gateways: { edge: scratch(files) }, workloadApi: undefined });
    expect(await openSds(sds, ['edge', 'edge-cacert']).secrets(0)).toEqual({
      edge: { key: edge.key, chain: edge.cert + root.cert },
      'edge-cacert': { roots: root.cert },
    });
  });
});

describe('a socket', () => {
  const refusal = (text: string) => ({ cause: { message: expect.stringContaining(text) } });

  test('is private unless a group is named, and is removed at the end', async () => {
    const socket = join(scratch(), 'shared');
    const { agent, api } = await serving({ mounted: scratch(), sds: { socket, group: process.getgid() } });
    expect([api, socket].map((path) => statSync(path).mode & 0o777)).toEqual([0o600, 0o660]);
    await agent.stop();
    expect([api, socket].map(existsSync)).toEqual([false, false]);
  });

  test('answers a client that sends its path as the authority', async () => {
    const { sds, api } = await serving({ mounted: scratch(await svidFiles()) });
    const asPath = (socket: string) => ({ 'grpc.default_authority': socket });
    expect(await openSds(sds, ['ROOTCA'], undefined, asPath(sds)).secrets(0)).toHaveProperty('ROOTCA');
    expect((await openWorkloadApi(api, undefined, undefined, asPath(api)).message(0)).svids[0].spiffeId).toBe(WEB);
  });

  test('that a killed process left behind is replaced', async () => {
    const socket = join(scratch(), 'sds');
    // Closing removes only the name that was bound.
    const listener = createServer().listen(`${socket}.bound`);
    renameSync(`${socket}.bound`, socket);
    await once(listener.close(), 'close');
    expect(statSync(socket).isSocket()).toBe(true);
    await serving({ mounted: scratch(await svidFiles()), sds: { socket } });
    expect(await openSds(socket, ['ROOTCA']).secrets(0)).toHaveProperty('ROOTCA');
  });

  test('that is in use, or a file in its place, is left alone', async () => {
    const mounted = scratch(await svidFiles());
    const { sds } = await serving({ mounted });
    await expect(serving({ mounted, sds: { socket: sds } })).rejects.toMatchObject(refusal('another process'));
    expect(await openSds(sds, ['ROOTCA']).secrets(0)).toHaveProperty('ROOTCA');
    const file = join(scratch(), 'notes');
    writeFileSync(file, 'mine');
    await expect(serving({ mounted, sds: { socket: file } })).rejects.toMatchObject(refusal('not a socket'));
    expect(readFileSync(file, 'utf8')).toBe('mine');
  });
});
