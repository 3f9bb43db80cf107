import { afterAll, beforeAll, expect, test } from 'vitest';
import { accessStatus } from '../../../src/admin/access/status.js';
import { checkAccess } from '../../../src/app/check-access.js';
import { MINUTE } from '../../../src/runtime/time.js';
import { authorization, STRICT, to, yamlOf } from '../../access/manifests.js';
import { configClientOf } from '../../distribution/client.js';
import { idOf, machine } from '../../distribution/manifests.js';
import { startAgentCa } from '../../support/agent.js';
import { installChart } from '../../support/chart.js';
import { customResourceDefinition, startCluster, type TestCluster } from '../../support/cluster.js';
import { scratch } from '../../support/directory.js';
import { stopEmbedded } from '../../support/embedded.js';
import { waitFor } from '../../support/process.js';

// A real API server, read with only the rights that the chart grants. The tests follow one another.

let cluster: TestCluster;
let [ca, svid] = [] as never[];

const apply = (...objects) => waitFor(() => cluster.kubectl(['apply', '-f', '-'], yamlOf(objects)));
const denyPath = (path: string, name = 'deny') =>
  authorization(name, { action: 'DENY', rules: [to({ paths: [path] })] });
const policies = (...versions: string[]) =>
  customResourceDefinition('security.istio.io', 'AuthorizationPolicy', 'authorizationpolicies', versions);
const config = async () => (await configClientOf(ca.server, svid)()).config;
const problems = async () => (await accessStatus(ca.core)).problems.join('\n');

beforeAll(async () => {
  cluster = await startCluster();
  await Promise.all(['shop', 'istio-system'].map((name) => cluster.namespace(name)));
  const kinds = { WorkloadEntry: 'workloadentries', ServiceEntry: 'serviceentries', Sidecar: 'sidecars' };
  await apply(
    policies('v1'),
    Object.entries(kinds).map((names) => customResourceDefinition('networking.istio.io', ...names, ['v1'])),
  );
  await apply(machine('web'), denyPath('/first'));
  const { kubeconfig } = await installChart(cluster, { values: { config: { access: { cluster: true } } } });
  const directory = scratch({ 'local.yaml': yamlOf(denyPath('/from-a-file', 'local')) });
  ca = await startAgentCa({ kubernetes: { kubeconfig }, access: { cluster: true, directories: [directory] } });
  svid = await ca.server.request({ token: await ca.token(idOf('web')) });
});
afterAll(async () => {
  await stopEmbedded();
  await cluster?.stop();
});

test("a machine's config joins the cluster's policy and a directory's, and follows an edit and a deletion", async () => {
  await expect.poll(config).toMatch(/^(?=.*\/first)(?=.*\/from-a-file)/);
  expect(await checkAccess(ca.core)).toMatchObject({ result: 'ok', detail: '1 of 1 machines compile' });
  await apply(denyPath('/second'));
  await expect.poll(config).toContain('/second');
  await cluster.kubectl(['delete', 'authorizationpolicy', '-n', 'shop', 'deny']);
  await expect.poll(config).not.toContain('/second');
});

test('a kind is followed from when its CRD is installed, and its removal holds nothing up', async () => {
  const crd = customResourceDefinition('security.istio.io', 'PeerAuthentication', 'peerauthentications', ['v1']);
  await apply(crd);
  await apply(STRICT);
  ca.clock.advance(MINUTE);
  await expect.poll(config).toContain('mtls-required');

  await cluster.kubectl(['delete', 'crd', crd.metadata.name]);
  await expect.poll(() => problems().then(config)).not.toContain('mtls-required');
  ca.clock.advance(MINUTE);
  await apply(denyPath('/third'));
  await expect.poll(config).toContain('/third');
  await expect.poll(problems).toBe('');
});

test('while the API server is down the last config is served, with a problem, and then changes resume', async () => {
  const before = await config();
  await cluster.stopApiServer();
  await expect.poll(problems).toContain('machines keep what they have');
  expect(await config()).toBe(before);
  await cluster.startApiServer();
  await apply(denyPath('/fourth'));
  await expect.poll(config).toContain('/fourth');
  await expect.poll(problems).toBe('');
});

test('a server that may not list one kind gives no config, since the rest would allow more', async () => {
  const kubeconfig = await cluster.kubeconfigFor('default', 'blind', [
    { apiGroups: ['', 'apps', 'batch', 'networking.istio.io'], resources: ['*'], verbs: ['list', 'watch'] },
  ]);
  await ca.restart({ kubernetes: { kubeconfig } });
  await expect.poll(problems).toMatch(/403 .*authorizationpolicies/);
  await expect(config()).rejects.toMatchObject({ reason: 'ca_not_ready' });
});
