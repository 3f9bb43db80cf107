import { expect, onTestFinished, test } from 'vitest';
import { importIstio } from '../../src/admin/istio.js';
import { TRUST_BUNDLES_PATH } from '../../src/istio/cluster-trust-bundle.js';
import { secretPath } from '../../src/kubernetes/secrets.js';
import { DAY } from '../../src/runtime/time.js';
import { installChart } from '../support/chart.js';
import { startCluster, TRUST_BUNDLE_API } from '../support/cluster.js';
import { openTestCore, startEmbedded, stopEmbedded } from '../support/embedded.js';
import { startIstiod, startPilotAgent } from '../support/istio.js';
import { waitFor } from '../support/process.js';

test("istiod's own ClusterTrustBundle is taken over as it is, and then follows a rotation", async () => {
  const cluster = await startCluster({ apiServerFlags: TRUST_BUNDLE_API });
  onTestFinished(cluster.stop);
  onTestFinished(stopEmbedded);
  await cluster.namespace('istio-system');
  const bundles = async () => (await cluster.admin.get(TRUST_BUNDLES_PATH)).items;
  const istiod = await startIstiod({
    kubeconfig: cluster.kubeconfig,
    env: { ENABLE_CLUSTER_TRUST_BUNDLE_API: 'true' },
  });
  const written = await waitFor(async () => (await bundles())[0]);
  await istiod.stop('SIGKILL');

  const controllers = { rootConfigMap: { enabled: false }, clusterTrustBundle: { enabled: true } };
  const { settings } = await installChart(cluster, { values: { config: { controllers } } });
  const core = await openTestCore(settings);
  await importIstio(core, { leafTtl: DAY });
  const ca = await startEmbedded(settings);
  await waitFor(() => cluster.admin.get(secretPath('istio-system', 'istiod-tls')));
  expect(await bundles()).toEqual([written]);

  await core.rotation.start();
  const texts = async () => (await bundles()).map(({ spec }) => spec.trustBundle);
  await expect.poll(async () => (await texts()).map((text) => text.match(/BEGIN/g).length)).toEqual([2]);
  const { token } = await cluster.pod('demo', 'web');
  const agent = startPilotAgent({ address: ca.address, roots: (await texts())[0], token });
  onTestFinished(async () => void (await agent.stop('SIGKILL')));
  expect((await agent.svid()).roots).toHaveLength(2);
});
