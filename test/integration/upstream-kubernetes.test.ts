import { afterAll, beforeAll, expect, test } from 'vitest';
import { parse } from 'yaml';
import { check } from '../../src/app/check.js';
import { repeat } from '../../src/runtime/repeat.js';
import { MINUTE, SECOND } from '../../src/runtime/time.js';
import { WEB } from '../support/castellan.js';
import { startCluster, type TestCluster } from '../support/cluster.js';
import { openTestCore, startEmbedded } from '../support/embedded.js';
import { makeCa } from '../support/openssl.js';
import { rootsFile, signCsr } from '../support/signer.js';
import { documented, failuresOf, upstreamContract } from '../support/upstream-contract.js';

const COLLECTION = '/apis/certificates.k8s.io/v1/certificatesigningrequests';
const DOMAIN = 'clusterissuers.cert-manager.io';
const RULES = parse(documented('yaml', 'ClusterRole')).rules;
const ANY_SIGNER = [...RULES.slice(0, 2), { ...RULES[2], resourceNames: [`${DOMAIN}/*`] }];

const root = makeCa();
const issuers = { mesh: makeCa({}, root), other: makeCa({ name: 'Other' }, root), reviewed: makeCa({}, root) };
const roots = rootsFile(root.cert);
let cluster: TestCluster;
let stopSigner: () => Promise<void>;
let accounts = 0;

const objects = async () => (await cluster.admin.request('GET', COLLECTION)).items;

/** The controller. Each signer under the domain has a way of its own, and one that is not listed is never served. */
async function serve(object) {
  const { metadata, spec, status } = object;
  const { conditions = [] } = status;
  const write = (subresource: string, fields: object) =>
    cluster.admin.request('PUT', `${COLLECTION}/${metadata.name}/${subresource}`, {
      body: { ...object, status: { ...status, ...fields } },
    });
  const plus = (type: string) => ({
    conditions: [...conditions, { type, status: 'True', message: 'as the test says' }],
  });
  const signer = spec.signerName.split('/')[1];

  if (conditions.length === 0 && signer === 'denying') return write('approval', plus('Denied'));
  if (conditions.length === 0 && signer === 'reviewed') return write('approval', plus('Approved'));
  if (status.certificate || conditions.map(({ type }) => type).join() !== 'Approved') return;
  if (signer === 'failing') return write('status', plus('Failed'));
  if (!issuers[signer]) return;
  const pem = await signCsr(Buffer.from(spec.request, 'base64').toString(), {
    ca: issuers[signer],
    notBefore: Date.now() - MINUTE,
    notAfter: Date.now() + spec.expirationSeconds * SECOND,
    isCa: metadata.annotations?.['experimental.cert-manager.io/request-is-ca'] === 'true',
  });
  return write('status', { certificate: Buffer.from(pem).toString('base64') });
}

async function settingsFor(mode: string, rules: unknown[], fields: object = {}) {
  const upstream = { type: 'kubernetes', signerName: `${DOMAIN}/mesh`, timeout: '2m', ...fields };
  const kubeconfig = await cluster.kubeconfigFor('istio-system', `castellan-${++accounts}`, rules);
  return { authority: { mode, roots, upstream }, kubernetes: { kubeconfig, timeout: '1m' } };
}

beforeAll(async () => {
  cluster = await startCluster();
  stopSigner = repeat(100, async () => Promise.allSettled((await objects().catch(() => [])).map(serve)));
});
afterAll(async () => {
  await stopSigner();
});

upstreamContract('an RA over the Kubernetes CSR API', async () => ({
  settings: await settingsFor('ra', RULES),
  unprivileged: await settingsFor('ra', [{ ...RULES[0], verbs: ['get', 'delete'] }]),
  missing: /lacks create on certificatesigningrequests, update on \S+approval, approve on signers named \S+mesh;/,
}));

upstreamContract('an intermediate from the Kubernetes CSR API', async () => ({
  settings: await settingsFor('intermediate', RULES),
  unprivileged: await settingsFor('intermediate', RULES.slice(0, 2)),
  missing: /lacks approve on signers named/,
}));

test('CertSigner picks a signer under the domain, and cannot leave it', async () => {
  const settings = await settingsFor('ra', ANY_SIGNER, { signerDomain: DOMAIN });
  const ca = await startEmbedded(settings);
  const request = (certSigner: string) => ca.request({ token: 'web-token', certSigner });
  expect((await request('other')).chain[1].name).toMatch(/CN=Other/);
  for (const name of ['kubernetes.io/kube-apiserver-client', '../other', 'other\n', '*'])
    await expect(request(name)).rejects.toMatchObject({ reason: 'cert_signer_invalid' });
  expect(await failuresOf(settings)).toEqual([]);

  await expect(request('failing')).rejects.toMatchObject({ reason: 'upstream_unavailable' });
  expect(ca.audit().at(-1).cause).toMatch(/is Failed: as the test says/);
  expect((await ca.get('/readyz')).status).toBe(200);
});

test('CertSigner without a domain is refused, and a short lifetime is rounded up to the minimum', async () => {
  const ca = await startEmbedded(await settingsFor('ra', RULES));
  await expect(ca.request({ token: 'web-token', certSigner: 'mesh' })).rejects.toMatchObject({
    reason: 'cert_signer_denied',
  });
  const asked = Date.now();
  const [leaf] = (await ca.request({ token: 'web-token', ttl: 5 * SECOND })).chain;
  expect(leaf.notAfter).toBeGreaterThan(asked + 10 * MINUTE - SECOND);
  expect(leaf.notAfter).toBeLessThanOrEqual(Date.now() + 10 * MINUTE);
});

test('a maxTtl below the minimum stops the start', async () => {
  const settings = { ...(await settingsFor('ra', RULES)), certificates: { maxTtl: '5m' } };
  await expect(openTestCore(settings)).rejects.toThrow(/no less than 10m; raise certificates.maxTtl/);
});

test("another approver's yes is waited for, and its denial is passed on", async () => {
  const fields = { approve: false, signerName: `${DOMAIN}/reviewed`, signerDomain: DOMAIN };
  const ca = await startEmbedded(await settingsFor('ra', RULES.slice(0, 1), fields));
  expect((await ca.request()).id).toBe(WEB);
  await expect(ca.request({ token: 'web-token', certSigner: 'denying' })).rejects.toMatchObject({
    kind: 'denied',
    reason: 'upstream_denied',
  });
  expect(ca.audit().at(-1).cause).toMatch(/is Denied: as the test says/);
});

test('a signer that nobody serves times out, and is named', async () => {
  const settings = await settingsFor('ra', ANY_SIGNER, { signerName: `${DOMAIN}/absent`, timeout: '2s' });
  expect((await failuresOf(settings)).join()).toMatch(/check that a controller signs for \S+absent/);
});

test('check warns that machines cannot renew where the store has no ledger', async () => {
  const settings = { ...(await settingsFor('ra', RULES)), store: { type: 'kubernetes' } };
  const core = await openTestCore({
    ...settings,
    kubernetes: { kubeconfig: cluster.kubeconfig, namespace: 'istio-system' },
  });
  expect(await check(core)).toContainEqual(expect.objectContaining({ name: 'renewal', result: 'warning' }));
});

test('no object is left behind by any of that', async () => {
  await expect.poll(objects).toEqual([]);
});
