import { afterAll, afterEach, beforeAll } from 'vitest';
import { problemNotes } from '../../../src/ca/replica-notes.js';
import { configMapPath, configMapsPath } from '../../../src/kubernetes/config-maps.js';
import { dataOf, secretPath, secretsPath, textsOf } from '../../../src/kubernetes/secrets.js';
import { staticTokens } from '../../support/castellan.js';
import { installChart } from '../../support/chart.js';
import { startCluster, type TestCluster } from '../../support/cluster.js';
import { openTestCore, stopEmbedded } from '../../support/embedded.js';

export const ROOTS = 'istio-ca-root-cert';
export const REVIEWS = 'castellan_kubernetes_requests_total{method="POST",resource="tokenreviews",code="201"}';

/** Gives a function that tells the running replicas' problems as `castellan status` finds them, one on each line. */
export async function problemsOf(settings: Record<string, unknown>) {
  const core = await openTestCore(settings);
  return async () => (await problemNotes.read(core)).flatMap(({ problems }) => Object.values(problems)).join('\n');
}

/** Starts one API server for the file. Each test has a release of the chart, and namespaces, of its own in it. */
export function useMeshes(options?: Parameters<typeof startCluster>[0]) {
  let cluster: TestCluster;
  let count = 0;
  beforeAll(async () => {
    cluster = await startCluster(options);
  });
  afterEach(stopEmbedded);
  afterAll(() => cluster?.stop());

  async function install({ controllers = {}, ...config } = {}, values = {}) {
    const name = `m${++count}`;
    const istio = `${name}-istio`;
    const namespace = async (suffix: string, labels = {}) =>
      (await cluster.namespace(`${name}-${suffix}`, { mesh: name, ...labels })).metadata.name;
    await namespace('istio');
    const rootConfigMap = { namespaceSelector: `mesh=${name}`, ...controllers.rootConfigMap };
    const own = { istioNamespace: istio, ...controllers, rootConfigMap };
    const chart = await installChart(cluster, {
      namespace: `${name}-ca`,
      values: { ...values, config: { verifiers: [staticTokens()], ...config, controllers: own } },
    });
    return { ...chart, own: chart.namespace, name, istio, namespace };
  }

  const configMap = (namespace: string, name = ROOTS) => cluster.admin.get(configMapPath(namespace, name));
  const secret = (namespace: string, name: string) => cluster.admin.get(secretPath(namespace, name));
  return {
    cluster: () => cluster,
    install,
    configMap,
    secret,
    rootsIn: async (namespace: string) => (await configMap(namespace))?.data?.['root-cert.pem'],
    filesIn: async (namespace: string, name: string) => textsOf((await secret(namespace, name)) ?? {}),
    createRoots: (namespace: string, roots: string) =>
      cluster.ensure(configMapsPath(namespace), { metadata: { name: ROOTS }, data: { 'root-cert.pem': roots } }),
    createSecret: (namespace: string, name: string, files: Record<string, string>, type = 'Opaque') =>
      cluster.ensure(secretsPath(namespace), { metadata: { name }, type, data: dataOf(files) }),
    patch: (path: string, body: object) => cluster.admin.request('PATCH', path, { body }),
    remove: (path: string) => cluster.admin.request('DELETE', path),
  };
}
