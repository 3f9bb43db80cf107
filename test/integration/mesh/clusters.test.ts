import { join } from 'node:path';
import { afterAll, beforeAll, describe, expect, test } from 'vitest';
import { checkMesh } from '../../../src/admin/check-mesh.js';
import { importIstio } from '../../../src/admin/istio.js';
import { previewRotation, showRotation } from '../../../src/admin/rotation.js';
import { requireRecord } from '../../../src/ca/continuity/creation.js';
import { anchorsOf } from '../../../src/ca/record.js';
import { TRUST_BUNDLES_PATH, trustBundleName, trustBundlePath } from '../../../src/istio/cluster-trust-bundle.js';
import { configMapPath, configMapsPath } from '../../../src/kubernetes/config-maps.js';
import { dataOf, secretPath, secretsPath } from '../../../src/kubernetes/secrets.js';
import { DAY } from '../../../src/runtime/time.js';
import { admin, writeConfig } from '../../support/castellan.js';
import { kubeconfigOf, startCluster, type TestCluster, TRUST_BUNDLE_API } from '../../support/cluster.js';
import { opensslCrl } from '../../support/crl.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { openTestCore, startEmbedded } from '../../support/embedded.js';
import { istioCaSecret, istiodRoot } from '../../support/istiod-ca.js';
import { cacerts, makeCa } from '../../support/openssl.js';
import { startRelay } from '../../support/relay.js';
import { problemsOf, REVIEWS, ROOTS, useMeshes } from './mesh.js';

// Castellan runs in `cluster()`. In `east` it has only what the files in deploy/istio grant.

const options = { apiServerFlags: TRUST_BUNDLE_API };
const { cluster, install, rootsIn, createSecret, patch, remove } = useMeshes(options);

let east: TestCluster;
let readerToken: string;
const grantInEast = (file: string) => east.kubectl(['apply', '--validate=strict', '-f', `deploy/istio/${file}`]);
beforeAll(async () => {
  east = await startCluster(options);
  await east.serviceAccount('istio-system', 'istio-reader-service-account');
  await grantInEast('remote-rbac.yaml');
  readerToken = await east.token('istio-system', 'istio-reader-service-account', { audiences: [] });
});
afterAll(() => east?.stop());

const kubeconfigAt = (url = east.url) => kubeconfigOf(url, east.ca, readerToken);
const entry = (id: string, url?: string) => ({ id, kubeconfig: join(scratch({ file: kubeconfigAt(url) }), 'file') });
const inEast = async (namespace: string, name = ROOTS, key = 'root-cert.pem') =>
  (await east.admin.get(configMapPath(namespace, name)))?.data?.[key];
const bundleIn = async (where: TestCluster, name: string) =>
  (await where.admin.get(trustBundlePath(name)))?.spec.trustBundle;
const problem = (topic: string) => `castellan_problem{topic="controllers${topic}"} 1`;
/** No leaf outlives a second, so a switch falls due at once. */
const QUICK = { certificates: { maxTtl: '1s' }, rotation: { auto: false, minWait: '1s' } };

async function installWith(verifier: object, { controllers = {}, ...config } = {}) {
  const mesh = await install({
    verifiers: [{ type: 'kubernetes', clusterId: 'west', ...verifier }],
    controllers: { rootConfigMap: { remoteClusters: true }, istiodTls: { enabled: false }, ...controllers },
    ...config,
  });
  const eastNamespace = async (suffix: string) =>
    (await east.namespace(`${mesh.name}-${suffix}`, { mesh: mesh.name })).metadata.name;
  const addSecret = (id: string, kubeconfig: string) =>
    cluster().ensure(secretsPath(mesh.own), {
      metadata: { name: `istio-remote-secret-${id}`, labels: { 'istio/multiCluster': 'true' } },
      data: dataOf({ [id]: kubeconfig }),
    });
  const removeSecret = (id: string) => remove(secretPath(mesh.own, `istio-remote-secret-${id}`));
  return { ...mesh, eastNamespace, addSecret, removeSecret };
}

describe('rootConfigMap.remoteClusters', () => {
  test("keeps roots and CRLs in a configured cluster, whose pods' tokens are accepted", async () => {
    const root = makeCa();
    const crl = opensslCrl(root);
    const authority = { mode: 'intermediate', directory: scratch({ ...cacerts(root), 'ca-crl.pem': crl }) };
    const mesh = await installWith({ clusters: [entry('east')] }, { authority });
    const early = await mesh.eastNamespace('early');
    const ca = await startEmbedded(mesh.settings);
    await expect.poll(() => inEast(early)).toBe(ca.roots());
    await expect.poll(() => inEast(early, 'istio-ca-crl', 'ca-crl.pem')).toBe(crl);

    const late = await mesh.eastNamespace('late');
    await east.admin.request('PATCH', configMapPath(early, ROOTS), { body: { data: { 'root-cert.pem': 'damaged' } } });
    await expect.poll(async () => [await inEast(early), await inEast(late)]).toEqual([ca.roots(), ca.roots()]);
    expect(await inEast('default')).toBeUndefined();

    const { token } = await east.pod(late, 'web');
    const { id } = await ca.request({ token, headers: { clusterid: 'east' }, roots: await inEast(late) });
    expect(id).toBe(`spiffe://cluster.local/ns/${late}/sa/web`);
    // Local mode has all that it needs there.
    await expect
      .poll(async () => {
        const before = await ca.metric(REVIEWS);
        await ca.request({ token, headers: { clusterid: 'east' } });
        return (await ca.metric(REVIEWS)) === before;
      })
      .toBe(true);
    expect(await ca.text('/metrics')).not.toContain('code="403"');
  });

  test("has check name a remote proxy that still uses istiod's CA", async () => {
    const mesh = await installWith({ clusters: [entry('east')] });
    const apps = await mesh.eastNamespace('apps');
    await east.serviceAccount(apps, 'default');
    const spec = { containers: [{ name: 'istio-proxy', image: 'proxy' }] };
    await east.ensure(`/api/v1/namespaces/${apps}/pods`, { metadata: { name: 'old' }, spec });
    await startEmbedded(mesh.settings);
    const core = await openTestCore(mesh.settings);
    const details = async () => (await checkMesh(core, await requireRecord(core))).map(({ detail }) => detail);
    await expect
      .poll(details)
      .toEqual([
        'every namespace of every cluster has the root',
        `cannot go on yet: cluster east: 1 proxy still uses istiod's CA: ${apps}/old`,
      ]);
  });

  test('is off by default', async () => {
    const mesh = await installWith({ clusters: [entry('east')] }, { controllers: { rootConfigMap: {} } });
    const apps = await mesh.eastNamespace('apps');
    const ca = await startEmbedded(mesh.settings);
    await expect.poll(() => rootsIn(mesh.istio)).toBe(ca.roots());
    await ca.tick();
    expect(await inEast(apps)).toBeUndefined();
  });

  test('follows remote secrets as they come, change and go', async () => {
    const mesh = await installWith({ remoteSecrets: {} });
    const apps = await mesh.eastNamespace('apps');
    const ca = await startEmbedded(mesh.settings);
    await mesh.addSecret('east', kubeconfigOf(east.url, east.ca, 'stale'));
    await expect.poll(() => ca.text('/metrics')).toContain(problem('.cluster.east'));

    await patch(secretPath(mesh.own, 'istio-remote-secret-east'), { data: dataOf({ east: kubeconfigAt() }) });
    await expect.poll(() => inEast(apps)).toBe(ca.roots());
    await expect.poll(() => ca.text('/metrics')).not.toMatch(/topic="controllers.*"} 1/);

    // Once the second Secret has been seen, so has the deletion before it.
    await mesh.removeSecret('east');
    await mesh.addSecret('broken', 'clusters: [');
    await expect.poll(() => ca.text('/metrics')).toContain(problem(`.remote-secrets.${mesh.own}`));
    const later = await mesh.eastNamespace('later');
    await ca.tick();
    expect([await inEast(apps), await inEast(later)]).toEqual([ca.roots(), undefined]);
  });

  test("writes nothing in a cluster that has another mesh's root, and goes on in its own", async () => {
    const mesh = await installWith({ clusters: [entry('east')] });
    const [theirs, bare, { cert }] = [await mesh.eastNamespace('a'), await mesh.eastNamespace('b'), makeCa()];
    await east.ensure(configMapsPath(theirs), { metadata: { name: ROOTS }, data: { 'root-cert.pem': cert } });
    const ca = await startEmbedded(mesh.settings);
    await expect.poll(() => ca.text('/metrics')).toContain(problem('.cluster.east'));
    await expect
      .poll(await problemsOf(mesh.settings))
      .toContain(`nothing is written to this cluster, because ConfigMap ${theirs}/${ROOTS} shows a mesh`);
    await expect.poll(() => rootsIn(mesh.istio)).toBe(ca.roots());
    expect([await inEast(theirs), await inEast(bare)]).toEqual([cert, undefined]);

    await east.admin.request('DELETE', configMapPath(theirs, ROOTS));
    await expect.poll(() => inEast(bare)).toBe(ca.roots());
  });

  test('serves the other clusters, and stops, while a call to one hangs', async () => {
    const relay = await startRelay(Number(new URL(east.url).port));
    relay.lose(true);
    const mesh = await installWith({ remoteSecrets: {} }, { kubernetes: { timeout: '1h' } });
    const apps = await mesh.eastNamespace('apps');
    const ca = await startEmbedded(mesh.settings);
    await mesh.addSecret('dark', kubeconfigAt(`https://127.0.0.1:${relay.port}`));
    await mesh.addSecret('east', kubeconfigAt());
    await expect.poll(async () => [await inEast(apps), await rootsIn(mesh.istio)]).toEqual([ca.roots(), ca.roots()]);
    await ca.stop();
  });
});

describe('a rotation', () => {
  test('is switched neither by the server nor by the job until a cluster that was down has the new root', async () => {
    const rotation = { ...QUICK.rotation, auto: true };
    const mesh = await installWith({ clusters: [entry('east')] }, { ...QUICK, rotation });
    const apps = await mesh.eastNamespace('apps');
    const ca = await startEmbedded(mesh.settings);
    await expect.poll(() => inEast(apps)).toBe(ca.roots());

    await east.stopApiServer();
    const job = await openTestCore(mesh.settings);
    try {
      await job.rotation.start();
      await expect.poll(() => ca.text('/metrics')).toMatch(/topic="controllers\.cluster\.east\..*"} 1/);
      await expect.poll(async () => (await rootsIn(mesh.istio)).match(/BEGIN/g)).toHaveLength(2);
      await expect
        .poll(await problemsOf(mesh.settings))
        .toContain('the switch waits until every cluster has the new root');
      expect(await admin(writeConfig(mesh.settings), 'rotate')).toMatch(
        /^The switch waits .*Phase +publishing.*Waits for +cluster east: GET \S+ failed/s,
      );
    } finally {
      await east.startApiServer();
    }
    const events = async () => (await requireRecord(job)).history.map(({ event }) => event);
    await expect.poll(events, { timeout: 60_000 }).toContain('switched');
    await expect.poll(() => inEast(apps)).toBe(ca.roots());
  });

  test('waits for one namespace that lacks the new root, and for a remote secret that cannot be used', async () => {
    const mesh = await installWith({ remoteSecrets: {} }, QUICK);
    const [open, locked] = [await mesh.eastNamespace('open'), await mesh.eastNamespace('locked')];
    await mesh.addSecret('east', kubeconfigAt());
    const ca = await startEmbedded(mesh.settings);
    await expect.poll(() => inEast(locked)).toBe(ca.roots());
    await east.admin.request('PATCH', configMapPath(locked, ROOTS), { body: { immutable: true } });

    const job = await openTestCore(mesh.settings);
    await job.rotation.start();
    const held = async () => (await job.rotation.step()).missingRoots;
    await expect.poll(held).toEqual([`cluster east: ConfigMap ${ROOTS} lacks the root in ${locked}`]);
    expect(await previewRotation(job, 'step')).toMatchObject({ would: null, phase: 'publishing' });
    expect((await inEast(open)).match(/BEGIN/g)).toHaveLength(2);

    await mesh.addSecret('broken', 'clusters: [');
    await east.admin.request('DELETE', configMapPath(locked, ROOTS));
    await expect.poll(held).toEqual([expect.stringMatching(/not every remote cluster is known: .*secret-broken/)]);
    expect((await showRotation(job)).missingRoots).toHaveLength(1);

    await mesh.removeSecret('broken');
    expect(await job.rotation.step()).toMatchObject({ took: 'switch' });
  });

  test('that is made by replacing the files of a CA directory waits too', async () => {
    const [old, coming] = [makeCa(), makeCa()];
    const bothRoots = { 'root-cert.pem': old.cert + coming.cert };
    const directory = scratch({ ...cacerts(old), ...bothRoots });
    const authority = { mode: 'intermediate', directory };
    const mesh = await installWith({ clusters: [entry('east')] }, { ...QUICK, authority });
    const locked = await mesh.eastNamespace('locked');
    const data = { 'root-cert.pem': old.cert };
    await east.ensure(configMapsPath(locked), { metadata: { name: ROOTS }, immutable: true, data });
    await startEmbedded(mesh.settings);
    const core = await openTestCore(mesh.settings);
    const signingRoot = async () => anchorsOf((await requireRecord(core)).current)[0].pem;

    writeFiles(directory, { ...cacerts(coming), ...bothRoots });
    await expect
      .poll(await problemsOf(mesh.settings))
      .toContain('waits until every cluster has its root: cluster east');
    expect(await signingRoot()).toBe(old.cert);
    await east.admin.request('DELETE', configMapPath(locked, ROOTS));
    await expect.poll(signingRoot).toBe(coming.cert);
  });
});

describe('clusterTrustBundle', () => {
  const only = (name: string) => ({ rootConfigMap: { enabled: false }, clusterTrustBundle: { enabled: true, name } });
  const createBundle = (name: string, trustBundle: string) =>
    cluster().ensure(TRUST_BUNDLES_PATH, {
      metadata: { name: trustBundleName(name) },
      spec: { signerName: 'istio.io/istiod-ca', trustBundle },
    });

  test("is kept under Istio's name in every cluster, and a switch waits for it", async () => {
    await grantInEast('remote-trust-bundle-rbac.yaml');
    const rootConfigMap = { enabled: false, remoteClusters: true };
    const controllers = { rootConfigMap, clusterTrustBundle: { enabled: true } };
    const mesh = await installWith({ clusters: [entry('east')] }, { ...QUICK, controllers });
    const both = async () => [await bundleIn(cluster(), 'root-cert'), await bundleIn(east, 'root-cert')];
    const first = await startEmbedded(mesh.settings);
    await expect.poll(both).toEqual([first.roots(), first.roots()]);
    expect(await east.kubectl(['get', 'clustertrustbundles'])).toMatch(
      /istio.io:istiod-ca:root-cert +istio.io\/istiod-ca/,
    );
    await patch(trustBundlePath('root-cert'), { spec: { trustBundle: makeCa().cert } });
    await expect.poll(both).toEqual([first.roots(), first.roots()]);
    expect(await rootsIn(mesh.istio)).toBeUndefined();
    await first.stop();

    const job = await openTestCore(mesh.settings);
    await job.rotation.start();
    await expect
      .poll(async () => (await job.rotation.step()).missingRoots)
      .toEqual(
        ['west', 'east'].map((id) => `cluster ${id}: ClusterTrustBundle istio.io:istiod-ca:root-cert lacks the root`),
      );
    await startEmbedded(mesh.settings);
    await expect.poll(async () => (await job.rotation.step()).took).toBe('switch');
  });

  test("of another mesh is not overwritten, and nor is istiod's certificate issued", async () => {
    const { cert } = makeCa();
    await createBundle('theirs', cert);
    const mesh = await install({ controllers: only('theirs') });
    const complaint = 'ClusterTrustBundle istio.io:istiod-ca:theirs shows a mesh';
    await expect(startEmbedded(mesh.settings)).rejects.toThrow(complaint);
    await startEmbedded({
      ...mesh.settings,
      authority: { mode: 'intermediate', directory: scratch(cacerts(makeCa())) },
    });
    await expect.poll(await problemsOf(mesh.settings)).toContain(`held back, because ${complaint}`);
    expect(await bundleIn(cluster(), 'theirs')).toBe(cert);
    expect(await cluster().admin.get(secretPath(mesh.istio, 'istiod-tls'))).toBeUndefined();
  });

  test('shows the import a running mesh, and is left as istiod wrote it', async () => {
    const root = istiodRoot();
    const written = root.cert.replaceAll('\n', '\r\n');
    await createBundle('running', written);
    const mesh = await install({ controllers: only('running') });
    const core = await openTestCore(mesh.settings);
    const takeOver = () => importIstio(core, { leafTtl: DAY, ifNeeded: true });
    await expect(takeOver()).rejects.toThrow('istio.io:istiod-ca:running shows a mesh there');

    await createSecret(mesh.istio, 'istio-ca-secret', istioCaSecret(root));
    await takeOver();
    await startEmbedded(mesh.settings);
    await expect.poll(() => cluster().admin.get(secretPath(mesh.istio, 'istiod-tls'))).toBeDefined();
    expect(await bundleIn(cluster(), 'running')).toBe(written);
  });

  test('that we wrote keeps an emptied store from making a second root', async () => {
    const mesh = await install({ controllers: only('witness') });
    const ca = await startEmbedded(mesh.settings);
    await expect.poll(() => bundleIn(cluster(), 'witness')).toBe(ca.roots());
    await ca.stop();
    await remove(secretsPath(mesh.own));
    await expect(startEmbedded(mesh.settings)).rejects.toThrow(/istiod-ca:witness has .*which Castellan published/);
  });
});
