import { expect, test } from 'vitest';
import { importIstio } from '../../../src/admin/istio.js';
import { ensureRecord } from '../../../src/ca/continuity/creation.js';
import { configMapsPath } from '../../../src/kubernetes/config-maps.js';
import { dataOf, secretsPath } from '../../../src/kubernetes/secrets.js';
import { DAY } from '../../../src/runtime/time.js';
import { scratch } from '../../support/directory.js';
import { openTestCore } from '../../support/embedded.js';
import { istioCaSecret, istiodRoot } from '../../support/istiod-ca.js';
import { cacerts, makeCa } from '../../support/openssl.js';
import { freePort } from '../../support/process.js';
import { useMeshes } from './mesh.js';

// One API server plays both clusters: the remote secret leads back to it, with the rights of Istio's reader.

const { cluster, install, createSecret, createRoots, patch } = useMeshes();
const root = istiodRoot({ name: 'istiod' });
const READER = [{ apiGroups: [''], resources: ['pods', 'configmaps'], verbs: ['get', 'list'] }];
const verifier = (more = {}) => ({ verifiers: [{ type: 'kubernetes', ...more }] });

async function addRemote(istio: string, edit = (kubeconfig: string) => kubeconfig) {
  await cluster().kubeconfigFor(istio, 'reader', READER);
  const kubeconfig = edit(cluster().kubeconfigText(await cluster().token(istio, 'reader', { audiences: [] })));
  const metadata = { name: 'istio-remote-secret-east', labels: { 'istio/multiCluster': 'true' } };
  await cluster().ensure(secretsPath(istio), { metadata, data: dataOf({ east: kubeconfig }) });
}

/** A CA that may list remote secrets, with a root that was imported from files. */
async function importedCa(config: object, controllers = {}) {
  const { istio } = await install();
  const kubernetes = { kubeconfig: cluster().kubeconfig, timeout: '30s' };
  const core = await openTestCore({ ...config, kubernetes, controllers: { istioNamespace: istio, ...controllers } });
  await importIstio(core, { directory: scratch(istioCaSecret(root)), leafTtl: DAY });
  return { core, istio };
}

const served = () =>
  importedCa(verifier({ clusters: [{ id: 'east', kubeconfig: cluster().kubeconfig }] }), {
    rootConfigMap: { remoteClusters: true },
  });

test("with the chart's rights, istiod's own root in a cluster with no name rotates as before", async () => {
  const { settings, istio } = await install(verifier());
  await createSecret(istio, 'istio-ca-secret', istioCaSecret(root));
  const core = await openTestCore(settings);
  await importIstio(core, { leafTtl: DAY });
  expect((await core.rotation.start()).took).toBe('start');
});

test("with the chart's rights, a plugged-in root, a network and a cluster's name are signs", async () => {
  const { settings, istio } = await install(verifier({ clusterId: 'west' }));
  await createSecret(istio, 'cacerts', cacerts(root));
  const values = JSON.stringify({ global: { network: 'net1', multiCluster: { clusterName: 'west' } } });
  await cluster().ensure(configMapsPath(istio), { metadata: { name: 'istio' }, data: { mesh: '{}' } });
  await cluster().ensure(configMapsPath(istio), { metadata: { name: 'istio-sidecar-injector' }, data: { values } });
  const core = await openTestCore(settings);
  const signs = /made elsewhere; ConfigMap \S+ names network net1; this cluster is named west/;
  expect((await importIstio(core, { leafTtl: DAY })).warnings).toEqual([expect.stringMatching(signs)]);
  await expect(core.rotation.start()).rejects.toThrow(signs);
});

test('a named cluster with no remote secrets rotates', async () => {
  const { core } = await importedCa(verifier({ clusterId: 'west' }));
  expect((await core.rotation.start()).took).toBe('start');
});

test('a cluster that joins after the import stops the rotation, unless it has another root', async () => {
  const { core, istio } = await importedCa(verifier());
  await addRemote(istio);
  await createRoots(istio, root.cert);
  await expect(core.rotation.start()).rejects.toThrow('cluster east is in the mesh, and does not get its roots from');
  await patch(`${configMapsPath(istio)}/istio-ca-root-cert`, { data: { 'root-cert.pem': makeCa().cert } });
  expect((await (await openTestCore(sameCa(core))).rotation.start()).took).toBe('start');
});

test('a cluster that cannot be asked is a sign', async () => {
  const { core, istio } = await importedCa(verifier());
  const closed = `https://127.0.0.1:${await freePort()}`;
  await addRemote(istio, (kubeconfig) => kubeconfig.replace(/https:\S+/, closed));
  await expect(core.rotation.start()).rejects.toThrow('cluster east is in the mesh, and cannot be asked');
});

test('a remote cluster that this CA serves is no sign, until it runs a Castellan too', async () => {
  const [before, after] = [await served(), await served()];
  for (const { istio } of [before, after]) await addRemote(istio);
  expect((await before.core.rotation.start()).took).toBe('start');

  const own = await install(verifier({ remoteSecrets: { namespace: after.istio } }));
  const { labels } = own.find('Deployment').spec.template.metadata;
  await cluster().pod(own.own, 'castellan-0');
  await patch(`/api/v1/namespaces/${own.own}/pods/castellan-0`, { metadata: { labels } });
  await expect(after.core.rotation.start()).rejects.toThrow('cluster east runs a Castellan of its own');

  // So too for a root that was made here, and exported to that cluster.
  const maker = await openTestCore({ ...sameCa(after.core), dataDir: scratch() });
  await ensureRecord(maker);
  await expect(maker.rotation.start()).rejects.toThrow('cluster east runs a Castellan of its own');
});

/** The settings of another process of the CA. */
function sameCa({ config }) {
  const { dataDir, controllers } = config;
  const kubernetes = { kubeconfig: cluster().kubeconfig };
  return { ...verifier(), dataDir, kubernetes, controllers: { istioNamespace: controllers.istioNamespace } };
}
