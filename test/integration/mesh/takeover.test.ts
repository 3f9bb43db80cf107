import { describe, expect, test } from 'vitest';
import { exportIstio, importIstio } from '../../../src/admin/istio.js';
import { startOver } from '../../../src/admin/recovery.js';
import { readRecord } from '../../../src/ca/context.js';
import { configMapPath } from '../../../src/kubernetes/config-maps.js';
import { secretPath } from '../../../src/kubernetes/secrets.js';
import { writeCertificates } from '../../../src/pki/certificate.js';
import { DAY } from '../../../src/runtime/time.js';
import { adminJson, castellan, writeConfig } from '../../support/castellan.js';
import { openTestCore, startEmbedded } from '../../support/embedded.js';
import { istioCaSecret, istiodRoot } from '../../support/istiod-ca.js';
import { cacerts, makeCa, opensslVerify } from '../../support/openssl.js';
import { ROOTS, useMeshes } from './mesh.js';

const { cluster, install, configMap, secret, rootsIn, filesIn, createRoots, createSecret, patch, remove } = useMeshes();

const root = istiodRoot();
const rolesPath = (namespace) => `/apis/rbac.authorization.k8s.io/v1/namespaces/${namespace}/roles`;
const IF_NEEDED = { leafTtl: DAY, ifNeeded: true };

/** A mesh in which istiod has made its own root and published it. */
async function runningMesh(config = {}) {
  const mesh = await install(config);
  await createSecret(mesh.istio, 'istio-ca-secret', istioCaSecret(root), 'istio.io/ca-root');
  await createRoots(mesh.istio, root.cert);
  return mesh;
}

const initContainerOf = ({ find, settings }) =>
  adminJson(writeConfig(settings), ...find('Deployment').spec.template.spec.initContainers[0].args);
const asAdmin = ({ settings, own }) => ({
  ...settings,
  kubernetes: { kubeconfig: cluster().kubeconfig, namespace: own },
});

describe('installing the chart', () => {
  test("in a running mesh keeps the root, and rewrites none of istiod's ConfigMaps", async () => {
    const mesh = await runningMesh();
    const apps = await mesh.namespace('apps');
    await createRoots(apps, root.cert.replaceAll('\n', '\r\n'));
    const before = [await configMap(mesh.istio), await configMap(apps)];

    const outcomes = await Promise.all([initContainerOf(mesh), initContainerOf(mesh)]);
    expect(outcomes.map(({ imported }) => imported).sort()).toEqual([false, true]);
    const ca = await startEmbedded(mesh.settings);
    // The other has a line only if it looked at the store before the first had written to it.
    await expect.poll(() => ca.audited('admin').filter(({ imported }) => imported)).toHaveLength(1);
    const { chain } = await ca.request({ token: 'web-token', roots: root.cert });
    expect(opensslVerify(writeCertificates(chain), root.cert)).toBe('OK');
    await expect.poll(async () => (await filesIn(mesh.istio, 'istiod-tls'))['ca.crt']).toBe(root.cert);
    expect([await configMap(mesh.istio), await configMap(apps)]).toEqual(before);
    expect(await filesIn(mesh.istio, 'istio-ca-secret')).toEqual(istioCaSecret(root));
  });

  test('where there is no mesh imports nothing, and later restarts leave its own root alone', async () => {
    const mesh = await install();
    expect(await initContainerOf(mesh)).toEqual({ imported: false });
    await startEmbedded(mesh.settings);
    await createSecret(mesh.istio, 'istio-ca-secret', istioCaSecret(root));
    expect(await importIstio(await openTestCore(mesh.settings), IF_NEEDED)).toBeUndefined();
  });

  test("stops before making a root when a mesh is running and its CA's key cannot be found", async () => {
    const mesh = await install();
    await createRoots(mesh.istio, root.cert);
    const core = await openTestCore(mesh.settings);
    await expect(importIstio(core, IF_NEEDED)).rejects.toThrow('shows a mesh there');
    expect(await readRecord(core)).toBeUndefined();
  });

  test('without the import makes no root beside a running mesh, and starts once the import is done', async () => {
    const mesh = await runningMesh();
    const apps = await mesh.namespace('apps');
    await expect(startEmbedded(mesh.settings)).rejects.toThrow(/not a first start: .* run `castellan import istio`/);
    expect(await rootsIn(mesh.istio)).toBe(root.cert);
    expect([await configMap(apps), await secret(mesh.istio, 'istiod-tls')]).toEqual([undefined, undefined]);

    await importIstio(await openTestCore(mesh.settings), IF_NEEDED);
    await startEmbedded(mesh.settings);
    await expect.poll(() => rootsIn(apps)).toBe(root.cert);
  });

  test('makes no root beside a mesh whose istiod is in another namespace than it was told', async () => {
    const mesh = await install();
    const apps = await mesh.namespace('apps');
    await createRoots(apps, root.cert);
    await expect(startEmbedded(mesh.settings)).rejects.toThrow(`ConfigMap ${apps}/${ROOTS} shows a mesh`);
    expect([await rootsIn(apps), await rootsIn(mesh.istio)]).toEqual([root.cert, undefined]);
  });

  test('told to start over, replaces another root only once the selected ConfigMaps are deleted', async () => {
    const mesh = await runningMesh();
    const apps = await mesh.namespace('apps');
    for (const namespace of [apps, await mesh.namespace('other', { mesh: 'other' })]) {
      await createRoots(namespace, root.cert);
    }
    await startOver(await openTestCore(mesh.settings));
    const ca = await startEmbedded(mesh.settings);
    await expect.poll(() => ca.text('/metrics')).toContain('topic="controllers"} 1');
    expect([await rootsIn(apps), await secret(mesh.istio, 'istiod-tls')]).toEqual([root.cert, undefined]);
    expect(await castellan(['import', 'istio', '--config', writeConfig(mesh.settings)])).toMatchObject({
      code: 3,
      stderr: expect.stringContaining('nothing is imported over it'),
    });
    for (const namespace of [mesh.istio, apps]) await remove(configMapPath(namespace, ROOTS));
    await expect.poll(() => rootsIn(apps)).toBe(ca.roots());
  });
});

describe('import istio', () => {
  const plugged = makeCa({}, makeCa());

  test('prefers a plugged-in CA to the root that istiod made earlier', async () => {
    const mesh = await install({ authority: { mode: 'intermediate' } });
    await createSecret(mesh.istio, 'istio-ca-secret', istioCaSecret(root));
    await createSecret(mesh.istio, 'cacerts', cacerts(plugged));
    await importIstio(await openTestCore(mesh.settings), IF_NEEDED);
    const { chain } = await (await startEmbedded(mesh.settings)).request({ token: 'web-token', roots: plugged.root });
    expect(chain[1]?.pem).toBe(plugged.cert);
  });

  test('passes over a cacerts that istiod generated, as istiod does', async () => {
    const mesh = await runningMesh();
    await createSecret(mesh.istio, 'cacerts', { ...istioCaSecret(makeCa()), 'istio-generated': '' });
    const outcome = await importIstio(await openTestCore(mesh.settings), IF_NEEDED);
    expect(outcome?.origin).toBe(`Secret ${mesh.istio}/istio-ca-secret`);
  });

  test('refuses a cacerts that the mesh is not using, and takes the Secret that is named', async () => {
    const mesh = await runningMesh();
    await createSecret(mesh.istio, 'cacerts', cacerts(plugged));
    const core = await openTestCore(mesh.settings);
    await expect(importIstio(core, IF_NEEDED)).rejects.toThrow('istiod is not signing with it');
    await importIstio(core, { leafTtl: DAY, secret: 'istio-ca-secret' });
    expect((await readRecord(core))?.current.roots.map(({ pem }) => pem)).toEqual([root.cert]);
  });
});

describe("import istio, with the chart's rights, compares our names with the mesh's", () => {
  const verifier = (settings = {}) => ({ verifiers: [{ type: 'kubernetes', ...settings }] });
  const meshConfig = (name, mesh) => ['api/v1', 'configmaps', { metadata: { name }, data: { mesh } }];
  const injector = (name, clusterName) => [
    'api/v1',
    'configmaps',
    { metadata: { name }, data: { values: JSON.stringify({ global: { multiCluster: { clusterName } } }) } },
  ];
  function istiod(name, variables, args = []) {
    const labels = { app: 'istiod' };
    const env = Object.entries(variables).map(([name, value]) => ({ name, value }));
    const template = { metadata: { labels }, spec: { containers: [{ name: 'discovery', image: 'pilot', args, env }] } };
    return [
      'apis/apps/v1',
      'deployments',
      { metadata: { name, labels }, spec: { selector: { matchLabels: labels }, template } },
    ];
  }
  async function coreBeside(config, objects) {
    const mesh = await runningMesh(config);
    for (const [group, resource, body] of objects) {
      await cluster().ensure(`/${group}/namespaces/${mesh.istio}/${resource}`, body);
    }
    return openTestCore(mesh.settings);
  }

  test.each([
    [
      {},
      [meshConfig('istio', 'trustDomain: corp')],
      /trustDomain is cluster.local, but the mesh's is corp .*\/istio\)/,
    ],
    [{}, [meshConfig('istio-1-30', 'trustDomain: "corp"\r\n')], /the mesh's is corp .*\/istio-1-30/],
    [{ trustDomain: 'corp' }, [meshConfig('istio', '')], /the mesh's is cluster.local/],
    [verifier(), [istiod('istiod-canary', { CLUSTER_ID: 'west' })], /clusterId is Kubernetes, but the mesh's is west/],
    [verifier(), [istiod('istiod', { CLUSTER_ID: 'Kubernetes' }, ['--clusterID', 'west'])], /is west \(Deployment/],
    [verifier(), [injector('istio-sidecar-injector', 'west'), istiod('istiod', {})], /is west \(ConfigMap/],
    [verifier({ clusterId: 'west' }), [injector('istio-sidecar-injector', '')], /the mesh's is Kubernetes/],
  ])('and refuses a mismatch, storing nothing (%#)', async (config, objects, message) => {
    const core = await coreBeside(config, objects);
    await expect(importIstio(core, IF_NEEDED)).rejects.toThrow(message);
    expect(await core.store.kinds()).toEqual([]);
  });

  test('and accepts an alias, and a trust domain from the shared mesh config', async () => {
    const core = await coreBeside({ trustDomain: 'corp', ...verifier({ aliases: ['west'] }) }, [
      meshConfig('istio', 'rootNamespace: istio-system'),
      meshConfig('istio-shared', 'trustDomain: corp'),
      istiod('istiod', { CLUSTER_ID: 'west', SHARED_MESH_CONFIG: 'istio-shared' }),
    ]);
    expect(await importIstio(core, IF_NEEDED)).toMatchObject({ imported: true, warnings: [] });
  });

  test('and warns of a revision that differs, of config that is not valid, and of a name that it cannot find', async () => {
    const core = await coreBeside(verifier(), [
      meshConfig('istio', 'trustDomain: cluster.local'),
      meshConfig('istio-old', 'trustDomain: corp'),
      meshConfig('istio-broken', 'trustDomain: ['),
    ]);
    expect((await importIstio(core, IF_NEEDED))?.warnings).toEqual([
      expect.stringContaining('istio-broken is not valid'),
      expect.stringContaining('one revision has corp'),
      expect.stringContaining("nothing was found to compare the kubernetes verifier's clusterId"),
    ]);
  });

  test('and goes on with a warning under a Role that may not read them', async () => {
    const mesh = await runningMesh();
    const { metadata, rules } = (await cluster().admin.get(rolesPath(mesh.istio))).items[0];
    await patch(`${rolesPath(mesh.istio)}/${metadata.name}`, {
      rules: rules.filter(({ resourceNames }) => resourceNames),
    });
    const core = await openTestCore(mesh.settings);
    const warnings = async () => (await importIstio(core, { leafTtl: DAY }))?.warnings;
    await expect.poll(warnings).toContainEqual(expect.stringContaining('we may not list configmaps'));
  });
});

describe('export istio', () => {
  test('writes cacerts with both roots of a rotation, and replaces it only when forced', async () => {
    const mesh = await install();
    const ca = await startEmbedded(mesh.settings);
    const config = writeConfig(asAdmin(mesh));
    expect(await adminJson(config, 'export', 'istio')).toMatchObject({ written: true });
    const first = await filesIn(mesh.istio, 'cacerts');
    expect(first).toMatchObject({
      'ca-cert.pem': ca.roots(),
      'cert-chain.pem': ca.roots(),
      'root-cert.pem': ca.roots(),
    });

    const core = await openTestCore(asAdmin(mesh));
    expect(await exportIstio(core, {})).toMatchObject({ written: false });
    await core.rotation.start();
    await expect(exportIstio(core, {})).rejects.toThrow('--force');
    await expect(exportIstio(core, { secret: 'istio-ca-secret' })).rejects.toThrow('export to cacerts');
    expect(await filesIn(mesh.istio, 'cacerts')).toEqual(first);
    await patch(secretPath(mesh.istio, 'cacerts'), { stringData: { 'ca-crl.pem': 'theirs' } });
    await exportIstio(core, { force: true });
    expect((await filesIn(mesh.istio, 'cacerts'))['ca-crl.pem']).toBe('theirs');
    expect((await filesIn(mesh.istio, 'cacerts'))['root-cert.pem']?.match(/BEGIN/g)).toHaveLength(2);
  });

  test('writes an istio-ca-secret of the type that istiod gives it', async () => {
    const mesh = await install();
    const ca = await startEmbedded(mesh.settings);
    await exportIstio(await openTestCore(asAdmin(mesh)), { secret: 'istio-ca-secret' });
    expect((await secret(mesh.istio, 'istio-ca-secret')).type).toBe('istio.io/ca-root');
    expect((await filesIn(mesh.istio, 'istio-ca-secret'))['ca-cert.pem']).toBe(ca.roots());
  });
});
