import { once } from 'node:events';
import { connect } from 'node:net';
import { expect, vi } from 'vitest';
import { configMapPath } from '../../src/kubernetes/config-maps.js';
import { dataOf, secretPath, secretsPath } from '../../src/kubernetes/secrets.js';
import { writeCertificates } from '../../src/pki/certificate.js';
import { MINUTE } from '../../src/runtime/time.js';
import { WEB } from '../support/castellan.js';
import type { TestCluster } from '../support/cluster.js';
import { testGuide } from '../support/guide.js';
import { GATEWAY_IP, istioCharts, standInForNodes } from '../support/guide-kubernetes.js';
import { startPilotAgent } from '../support/istio.js';
import { opensslVerify } from '../support/openssl.js';
import { waitFor } from '../support/process.js';
import { envoyConfigOf } from './cluster/xds.js';

vi.setConfig({ testTimeout: 15 * MINUTE });

const options = { replace: istioCharts() };
const CHECK = 'kubectl -n castellan-system exec deploy/castellan -- castellan check';
const CASTELLAN = 'castellan.castellan-system.svc';
const ISTIOD = 'istiod.istio-system.svc';

const mountedRoot = (cluster: TestCluster, namespace: string) =>
  waitFor(async () => (await cluster.admin.get(configMapPath(namespace, 'istio-ca-root-cert')))?.data['root-cert.pem']);

/** Runs pilot-agent as demo/web until it has a certificate from `address`, whose own must be for `host`. */
async function certificateFrom(cluster: TestCluster, address: string, host: string, clusterId = 'Kubernetes') {
  await cluster.serviceAccount('demo', 'web');
  const [roots, token] = [await mountedRoot(cluster, 'demo'), await cluster.token('demo', 'web')];
  const PROXY_CONFIG = JSON.stringify({ discoveryAddress: address });
  const env = { CA_ADDR: undefined, PROXY_CONFIG, ISTIOD_SAN: host, ISTIO_META_CLUSTER_ID: clusterId };
  const agent = startPilotAgent({ address, roots, token, env });
  const { id, chain } = await agent.svid().finally(() => agent.stop('SIGKILL'));
  expect(id).toBe(WEB);
  return writeCertificates(chain);
}

testGuide(
  'kubernetes.md',
  async (guide) => {
    const { clusters, runCastellan, runIstiod, injectPod } = await standInForNodes(guide, 'only');
    const [cluster] = clusters;
    // Out of order, as a GitOps tool may do it: Castellan's pods have yet to start.
    await guide.sh('REGISTRY=registry.example');
    await guide.follow('2. Install Castellan', '4. Install Istio');
    await expect(runIstiod()).rejects.toThrow(/istiod\/tls\/ca.crt: no such file/);

    // Without the flags it is Ready, with its TLS port closed.
    await guide.sh(
      `helm upgrade istiod istio/istiod -n istio-system --reuse-values --set-json 'pilot.extraContainerArgs=[]'`,
    );
    const early = await runIstiod();
    const socket = connect(Number(early.address.split(':')[1]), '127.0.0.1');
    await expect(once(socket, 'connect')).rejects.toThrow('ECONNREFUSED');
    const ca = await runCastellan();
    await waitFor(() => cluster.admin.get(secretPath('istio-system', 'istiod-tls')));
    expect(await guide.sh(`${CHECK} || true`)).toMatch(/failed +istiod +istiod started before Secret/);

    await guide.sh('helm upgrade istiod istio/istiod -n istio-system -f deploy/istio/istiod.yaml');
    await runIstiod();
    await guide.follow('3. Check it');
    expect(await injectPod('demo', 'web')).toBe(`${CASTELLAN}:15012`);
    expect(opensslVerify(await certificateFrom(cluster, ca.address, CASTELLAN), ca.roots())).toBe('OK');

    await guide.sh(
      'helm install canary istio/istiod -n istio-system -f deploy/istio/istiod.yaml --set revision=canary',
    );
    await guide.until(`kubectl -n istio-system get secret istiod-tls -o 'jsonpath={.data.tls\\.crt}' | base64 -d |
      openssl x509 -noout -ext subjectAltName | grep DNS:istiod-canary.istio-system.svc`);
  },
  options,
);

testGuide(
  'replacing-istiod.md',
  async (guide) => {
    const nodes = await standInForNodes(guide, 'only');
    const { runCastellan, runIstiod, injectPod } = nodes;
    const [cluster] = nodes.clusters;
    const restartZtunnel = async () =>
      nodes.recordPod('istio-system', 'ztunnel', await nodes.templateOf('daemonsets', 'ztunnel'));
    await guide.sh(`helm install istio-base istio/base -n istio-system --create-namespace
      helm install istiod istio/istiod -n istio-system
      helm install ztunnel istio/ztunnel -n istio-system`);
    let istiod = await runIstiod();
    expect(await injectPod('demo', 'web')).toBe(`${ISTIOD}:15012`);
    await restartZtunnel();
    const root = await mountedRoot(cluster, 'demo');
    const expectServedBy = async ({ address }, host: string) =>
      expect(opensslVerify(await certificateFrom(cluster, address, host), root)).toBe('OK');

    await guide.follow('1. Describe the mesh', '2. Install the chart');
    let ca = await runCastellan();
    await guide.follow('3. Check the root', '4. Point the proxies at Castellan');
    istiod = await runIstiod();
    await expectServedBy(istiod, ISTIOD);
    expect(await injectPod('demo', 'web')).toBe(`${CASTELLAN}:15012`);
    await restartZtunnel();
    await expectServedBy(ca, CASTELLAN);

    await guide.follow('5. Check that nothing uses istiod', "6. Turn istiod's CA off");
    await runIstiod();
    await guide.follow('7. Finish');
    ca = await runCastellan();
    await expectServedBy(ca, CASTELLAN);
    await cluster.namespace('later');
    expect(await mountedRoot(cluster, 'later')).toBe(root);

    await guide.follow('1. Stop rotation, and give istiod the CA', "2. Turn istiod's CA on");
    istiod = await runIstiod();
    expect(await injectPod('demo', 'web')).toBe(`${ISTIOD}:15012`);
    await expectServedBy(istiod, ISTIOD);
    await nodes.stopCastellan();
    await guide.follow('3. Remove Castellan');
    await expectServedBy(await runIstiod(), ISTIOD);
    await guide.follow('If Castellan finds another root');
    expect(await mountedRoot(cluster, 'demo')).toBe(root);
  },
  options,
);

testGuide(
  'primary-remote.md',
  async (guide) => {
    const nodes = await standInForNodes(guide, 'west', 'east');
    const [west, east] = nodes.clusters;
    await guide.sh(`helm install istio-base istio/base -n istio-system --create-namespace
      helm install castellan deploy/helm/castellan -n castellan-system --create-namespace
      helm install istiod istio/istiod -n istio-system -f deploy/istio/istiod.yaml`);
    await guide.follow('1. Have Castellan follow the remote secrets');
    const ca = await nodes.runCastellan();
    await guide.follow('2. Expose istiod and Castellan through the east-west gateway', '3. Prepare the remote cluster');

    // What `istioctl create-remote-secret` writes.
    const token = await east.token('istio-system', 'istio-reader-service-account', { audiences: [] });
    const metadata = { name: 'istio-remote-secret-east', labels: { 'istio/multiCluster': 'true' } };
    await west.ensure(secretsPath('istio-system'), { metadata, data: dataOf({ east: east.kubeconfigText(token) }) });
    await guide.follow('4. Join it', '5. Give the remote cluster its gateway');
    expect(opensslVerify(await certificateFrom(east, ca.address, CASTELLAN, 'east'), ca.roots())).toBe('OK');

    // The routes that istiod gives the gateway: by SNI to Castellan's own pods, and never to the gateway itself.
    const [podIp, ip] = ['192.0.2.20', '192.0.2.30'];
    await west.ensure('/apis/discovery.k8s.io/v1/namespaces/castellan-system/endpointslices', {
      metadata: { name: 'castellan', labels: { 'kubernetes.io/service-name': 'castellan' } },
      addressType: 'IPv4',
      endpoints: [{ addresses: [podIp] }],
      ports: [{ name: 'tls-grpc', port: 15012 }],
    });
    const gateway = await nodes.templateOf('deployments', 'istio-eastwestgateway');
    await nodes.recordPod('istio-system', 'gateway', gateway, { podIP: ip });
    const istiod = await nodes.runIstiod();
    const own = { CLUSTER_ID: 'west', NETWORK: 'west', LABELS: gateway.metadata.labels };
    const config = await envoyConfigOf(
      { type: 'router', name: 'gateway', namespace: 'istio-system', ip, metadata: own },
      istiod,
    );
    const { filterChains } = config.listeners.find(({ name }) => name === '0.0.0.0_15012');
    const routes = filterChains.map(({ filterChainMatch, filters }) => [
      filterChainMatch?.serverNames?.join() ?? 'any other',
      filters.at(-1).typedConfig.cluster,
    ]);
    const toCastellan = `outbound|15012||${CASTELLAN}.cluster.local`;
    expect(Object.fromEntries(routes)).toEqual({
      [CASTELLAN]: toCastellan,
      'any other': `outbound|15012||${ISTIOD}.cluster.local`,
    });
    const endpoints = JSON.stringify(config.endpoints.find(({ clusterName }) => clusterName === toCastellan));
    expect(endpoints).toContain(podIp);
    expect(endpoints).not.toContain(GATEWAY_IP);
  },
  options,
);
