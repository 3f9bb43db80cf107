import { afterAll, beforeAll, expect, test } from 'vitest';
import { loadConfig } from '../../src/config/load.js';
import { connect } from '../../src/kubernetes/cluster.js';
import { fromKubeconfigFile } from '../../src/kubernetes/kubeconfig.js';
import { createCsr } from '../../src/pki/create-csr.js';
import { readCsr } from '../../src/pki/csr.js';
import { CLIENT_AUTH, SERVER_AUTH } from '../../src/pki/extensions.js';
import { generateKey, localSigner } from '../../src/pki/signer.js';
import { explain } from '../../src/runtime/errors.js';
import { repeat } from '../../src/runtime/repeat.js';
import { DAY, HOUR, MINUTE, SECOND } from '../../src/runtime/time.js';
import { certManagerUpstream } from '../../src/upstreams/cert-manager.js';
import { requestedUsages } from '../../src/upstreams/vet-csr.js';
import { WEB } from '../support/castellan.js';
import { certManagerSuite, NAMESPACE, RULES, requestsIn } from '../support/cert-manager.js';
import { renderChart, yamlIn } from '../support/chart.js';
import { startCluster, type TestCluster } from '../support/cluster.js';
import { testContext } from '../support/embedded.js';
import { makeCa } from '../support/openssl.js';
import { rootsFile, signCsr } from '../support/signer.js';

// A real API server, with a CRD and a controller of our own. test/istio/cert-manager.test.ts has cert-manager's.

const ALL = '/apis/cert-manager.io/v1/certificaterequests';
const [text, list] = [{ type: 'string' }, (items: object) => ({ type: 'array', items })];
const object = (properties: object, required?: string[]) => ({ type: 'object', properties, required });
const SPEC = {
  request: { type: 'string', format: 'byte' },
  duration: { type: 'string', pattern: '^\\d+s$' },
  isCA: { type: 'boolean' },
  issuerRef: object({ name: text, kind: text, group: text }, ['name']),
  usages: list({
    ...text,
    enum: ['digital signature', 'key encipherment', 'server auth', 'client auth', 'cert sign', 'crl sign'],
  }),
};
const openAPIV3Schema = object({
  spec: object(SPEC, ['request', 'issuerRef']),
  status: { type: 'object', 'x-kubernetes-preserve-unknown-fields': true },
});
const DEFINITION = {
  metadata: { name: 'certificaterequests.cert-manager.io' },
  spec: {
    group: 'cert-manager.io',
    scope: 'Namespaced',
    names: { kind: 'CertificateRequest', plural: 'certificaterequests' },
    versions: [{ name: 'v1', served: true, storage: true, subresources: { status: {} }, schema: { openAPIV3Schema } }],
  },
};

const root = makeCa();
const upper = makeCa({}, root);
const issuer = makeCa({}, upper);
let cluster: TestCluster;
let stopController: () => Promise<void>;
let beforeInstall: string;

const base64 = (pem: string) => Buffer.from(pem).toString('base64');
const ready = (status: string, reason: string, message: string) => ({ type: 'Ready', status, reason, message });
/** How the issuers other than `mesh` answer. */
const ANSWERS = {
  absent: ready('False', 'Pending', 'Referenced "Issuer" not found'),
  failing: ready('False', 'Failed', 'the vault is sealed'),
  choosy: { type: 'InvalidRequest', status: 'True', reason: 'BadConfig', message: 'no URIs here' },
};

async function serve({ metadata, spec, status = {} }) {
  const { conditions = [] } = status;
  const write = (condition: object, fields = {}) =>
    cluster.admin.request('PATCH', `${requestsIn(metadata.namespace)}/${metadata.name}/status`, {
      body: { status: { conditions: [...conditions, condition], ...fields } },
    });
  if (conditions.length === 0 && metadata.namespace === NAMESPACE) return write({ type: 'Approved', status: 'True' });
  if (conditions.map(({ type }) => type).join() !== 'Approved') return;
  if (spec.issuerRef.name !== 'mesh') return ANSWERS[spec.issuerRef.name] && write(ANSWERS[spec.issuerRef.name]);

  const csr = Buffer.from(spec.request, 'base64').toString();
  const usages = spec.usages.flatMap(
    (usage) => ({ 'server auth': SERVER_AUTH, 'client auth': CLIENT_AUTH })[usage] ?? [],
  );
  const asked = spec.isCA ? undefined : requestedUsages(readCsr(csr).der).extendedKeyUsage;
  if (!spec.isCA && (usages.length !== 2 || (asked ?? usages).join() !== usages.join()))
    return write(ready('False', 'Failed', 'the usages do not match'));
  const notAfter = Date.now() + Number.parseInt(spec.duration, 10) * SECOND;
  // As a Vault issuer does when it does not know the root: the top of its chain goes in `ca` alone.
  const ca = { ...issuer, chain: issuer.cert };
  const pem = await signCsr(csr, { ca, notBefore: Date.now(), notAfter, isCa: spec.isCA });
  return write(ready('True', 'Issued', ''), { certificate: base64(pem), ca: base64(upper.cert) });
}

/** The upstream alone, on an API server whose clock reads `ahead`. */
async function upstreamOf(name: string, { namespace = NAMESPACE, timeout = MINUTE, ahead = 0 } = {}) {
  const client = connect(await fromKubeconfigFile(cluster.kubeconfig), { timeout: MINUTE, clock: Date.now });
  const context = { ...testContext(), kubernetes: async () => ({ ...client, now: async () => Date.now() + ahead }) };
  const issuerRef = { name, kind: 'Issuer', group: 'cert-manager.io' };
  const upstream = certManagerUpstream({ issuerRef, namespace, timeout }, context);
  const csr = await createCsr(localSigner(await generateKey('P-256')), { uris: [WEB] });
  const sign = () => upstream.signLeaf({ csr, keyFamily: 'ECDSA', id: WEB, hosts: [], ttl: HOUR });
  return { sign, failure: () => sign().catch((error) => error), close: upstream.close };
}

beforeAll(async () => {
  cluster = await startCluster();
  for (const namespace of [NAMESPACE, 'reviewed', 'crashed', 'guarded']) await cluster.namespace(namespace);
  beforeInstall = explain(await (await upstreamOf('mesh')).failure());
  await cluster.ensure('/apis/apiextensions.k8s.io/v1/customresourcedefinitions', DEFINITION);
  await cluster.apiServer().until(() => cluster.admin.request('GET', ALL));
  stopController = repeat(100, async () => {
    const { items = [] } = await cluster.admin.request('GET', ALL).catch(() => ({}));
    await Promise.allSettled(items.map(serve));
  });
});
afterAll(async () => {
  await stopController();
});

const { objects } = certManagerSuite(() => cluster, rootsFile(root.cert));

test('a cluster without cert-manager is told so', () => {
  expect(beforeInstall).toMatch(/^check that cert-manager is installed/);
});

test("an issuer's failure is an outage, and its objection is a refusal", async () => {
  const failure = await (await upstreamOf('failing')).failure();
  expect(failure).toMatchObject({ name: 'Error', message: expect.stringMatching(/is Failed: the vault is sealed/) });
  expect(await (await upstreamOf('choosy')).failure()).toMatchObject({
    reason: 'upstream_invalid',
    cause: expect.stringMatching(/BadConfig: no URIs here/),
  });
});

test('an issuer that no controller serves is named', async () => {
  const { failure } = await upstreamOf('unserved', { timeout: 3 * SECOND });
  expect(explain(await failure())).toMatch(/check that a controller serves Issuer unserved/);
});

test("an admission policy's no is a denial", async () => {
  const [path, metadata] = ['/apis/admissionregistration.k8s.io/v1/validatingadmissionpolic', { name: 'guarded' }];
  const rule = { apiGroups: ['cert-manager.io'], apiVersions: ['v1'], operations: ['CREATE'], resources: ['*'] };
  const validations = [{ expression: "object.metadata.namespace != 'guarded'", message: 'not here' }];
  await cluster.ensure(`${path}ies`, { metadata, spec: { matchConstraints: { resourceRules: [rule] }, validations } });
  await cluster.ensure(`${path}ybindings`, { metadata, spec: { policyName: 'guarded', validationActions: ['Deny'] } });
  const { failure } = await upstreamOf('mesh', { namespace: 'guarded', timeout: SECOND });
  await expect.poll(failure).toMatchObject({ reason: 'upstream_denied' });
});

test('stopping deletes the requests under way', async () => {
  const { failure, close } = await upstreamOf('mesh', { namespace: 'reviewed' });
  const waiting = failure();
  await expect.poll(() => objects('reviewed')).toHaveLength(1);
  await close();
  expect(await objects('reviewed')).toEqual([]);
  expect(explain(await waiting)).toMatch(/cut short/);
});

test('requests that a crash left are deleted, and none that is waited for or is not ours', async () => {
  const labels = { 'app.kubernetes.io/managed-by': 'castellan' };
  const waits = (seconds: number) => ({ 'castellan/timeout-seconds': String(seconds) });
  const spec = { request: base64('a CSR'), issuerRef: { name: 'mesh' } };
  for (const metadata of [
    { name: 'abandoned', labels, annotations: waits(30) },
    { name: 'patient', labels, annotations: waits(7200) },
    { name: 'unannotated', labels },
    { name: 'unlabelled', annotations: waits(30) },
  ]) {
    const head = { apiVersion: 'cert-manager.io/v1', kind: 'CertificateRequest' };
    await cluster.ensure(requestsIn('crashed'), { ...head, metadata, spec });
  }
  const { failure, close } = await upstreamOf('mesh', { namespace: 'crashed', timeout: 2 * HOUR, ahead: HOUR });
  const waiting = failure();
  const names = async () => (await objects('crashed')).map(({ metadata }) => metadata.name);
  await expect.poll(names).not.toContain('abandoned');
  await close();
  await waiting;
  expect(await names()).toEqual(['patient', 'unannotated', 'unlabelled']);
});

test("the chart grants the guide's rules, in each namespace that an upstream names", async () => {
  const upstream = { type: 'cert-manager', issuerRef: { name: 'mesh' } };
  const next = { mode: 'intermediate', roots: '/roots/next.pem', upstream: { ...upstream, namespace: 'pki' } };
  const authority = { mode: 'intermediate', roots: '/roots/roots.pem', upstream, next };
  const chart = await renderChart({ values: { config: { authority }, importIstio: { enabled: false } } });
  const granting = chart.objects.filter(({ rules }) => JSON.stringify(rules ?? []).includes('certificaterequests'));
  expect(granting.map(({ metadata }) => metadata.namespace)).toEqual(['castellan-system', 'pki']);
  for (const { rules } of granting) expect(rules).toContainEqual(RULES[0]);
});

test('the chart lets a pod wait for its first approval for as long as the timeout may be', async () => {
  const upstream = { type: 'cert-manager', issuerRef: { name: 'mesh' }, timeout: '1d' };
  const authority = { mode: 'intermediate', roots: '/roots/roots.pem', upstream };
  const chart = await renderChart({ values: { config: { authority }, importIstio: { enabled: false } } });
  const [{ startupProbe }] = chart.objects.find(({ kind }) => kind === 'Deployment').spec.template.spec.containers;
  expect(startupProbe.periodSeconds * startupProbe.failureThreshold * SECOND).toBeGreaterThan(DAY);
});

test.each(['cert-manager', 'aws-private-ca'])(
  'the values in the %s guide render a valid configuration',
  async (type) => {
    const { config } = await renderChart({ values: yamlIn(`guides/${type}.md`).find((block) => block.config) });
    expect(loadConfig(config).authority).toMatchObject({ mode: 'intermediate', upstream: { type } });
  },
);
