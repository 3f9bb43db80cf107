import { X509Certificate } from 'node:crypto';
import { once } from 'node:events';
import { connect } from 'node:tls';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../src/client/client.js';
import { requestSvid } from '../../src/client/svid.js';
import { writeCertificates } from '../../src/pki/certificate.js';
import { generateKey } from '../../src/pki/signer.js';
import { API, admin, WEB, writeConfig } from '../support/castellan.js';
import { installChart } from '../support/chart.js';
import { startCluster, type TestCluster } from '../support/cluster.js';
import { startEmbedded } from '../support/embedded.js';
import { istioProgram, startIstiod, startPilotAgent, startZtunnel } from '../support/istio.js';
import { opensslVerify } from '../support/openssl.js';
import { waitFor } from '../support/process.js';

// One mesh, taken over as an operator would: istiod makes the root, and Castellan imports it and runs from the chart.

let cluster: TestCluster;
let ca: Awaited<ReturnType<typeof startEmbedded>>;
let web: { token: string };
/** The root that istiod made, and a workload certificate that it issued. */
let istiodRoot: string;
let istiodLeaf: string;

const fingerprint = (pem: string) => new X509Certificate(pem).fingerprint256;
const dataOf = (path: string) =>
  waitFor(async () => (await cluster.admin.get<{ data: Record<string, string> }>(path))?.data);
const rootConfigMap = (namespace: string) => dataOf(`/api/v1/namespaces/${namespace}/configmaps/istio-ca-root-cert`);
/** What a pod in the namespace is given to trust the CA by. */
const mountedRoot = async (namespace: string) => (await rootConfigMap(namespace))['root-cert.pem'];

beforeAll(async () => {
  for (const program of ['pilot-agent', 'pilot-discovery', 'ztunnel'] as const) istioProgram(program);
  cluster = await startCluster();
  await cluster.namespace('istio-system');
  web = await cluster.pod('demo', 'web');

  const istiod = await startIstiod({ kubeconfig: cluster.kubeconfig });
  istiodRoot = await mountedRoot('demo');
  const agent = startPilotAgent({ address: istiod.address, roots: istiodRoot, token: web.token });
  istiodLeaf = writeCertificates((await agent.svid()).chain.slice(0, 1));
  await Promise.all([agent.stop('SIGKILL'), istiod.stop('SIGKILL')]);

  const { settings } = await installChart(cluster);
  await admin(writeConfig(settings), 'import', 'istio');
  ca = await startEmbedded(settings);
});
afterAll(async () => {
  await ca?.stop();
  await cluster?.stop();
});

test("the root is still istiod's, so what istiod issued stays valid", () => {
  expect(fingerprint(ca.roots())).toBe(fingerprint(istiodRoot));
  expect(new X509Certificate(istiodLeaf).verify(new X509Certificate(ca.roots()).publicKey)).toBe(true);
});

test.each([
  ['RSA-2048', {}, { modulusLength: 2048 }],
  ['P-256', { ECC_SIGNATURE_ALGORITHM: 'ECDSA' }, { namedCurve: 'prime256v1' }],
  ['P-384', { ECC_SIGNATURE_ALGORITHM: 'ECDSA', ECC_CURVE: 'P384' }, { namedCurve: 'secp384r1' }],
])('pilot-agent gets and renews a certificate for its %s key', async (_, env, key) => {
  const agent = startPilotAgent({ address: ca.address, roots: await mountedRoot('demo'), ...web, ttl: '6s', env });
  onTestFinished(async () => void (await agent.stop('SIGKILL')));
  const first = await agent.svid();
  const second = await agent.svid(first);
  for (const { id, chain } of [first, second]) {
    const [leaf] = chain;
    expect([id, leaf.publicKey.asymmetricKeyDetails]).toMatchObject([WEB, key]);
    const issuedAt = String(Math.ceil((leaf.notBefore + leaf.notAfter) / 2000));
    expect(opensslVerify(writeCertificates(chain), istiodRoot, '-attime', issuedAt)).toBe('OK');
  }
  expect(second.key.equals(first.key)).toBe(false);
  expect(second.chain[0].notAfter).toBeGreaterThan(first.chain[0].notAfter);
});

test('pilot-agent is told why a token for another audience is refused', async () => {
  const token = await cluster.token('demo', 'web', { audiences: ['vault'] });
  const agent = startPilotAgent({ address: ca.address, roots: ca.roots(), token });
  onTestFinished(async () => void (await agent.stop('SIGKILL')));
  await expect.poll(agent.log).toContain('code = Unauthenticated desc = audience_mismatch');
});

test('ztunnel gets and renews a certificate for a pod on its node, and gets none for a pod on another', async () => {
  const { token } = await cluster.pod('istio-system', 'ztunnel', { node: 'node1' });
  await cluster.pod('demo', 'api', { node: 'node2' });
  const ztunnel = startZtunnel({
    address: ca.address,
    roots: await mountedRoot('istio-system'),
    token,
    workloads: ['web', 'api'].map((serviceAccount) => ({ namespace: 'demo', serviceAccount })),
    env: { SECRET_TTL: '20s' },
  });
  onTestFinished(async () => void (await ztunnel.stop('SIGKILL')));
  const leaf = async () => atob((await ztunnel.certificate(WEB))?.certChain[0]?.pem ?? '');

  const first = await ztunnel.until(leaf);
  expect(new X509Certificate(first).subjectAltName).toBe(`URI:${WEB}`);
  expect(opensslVerify(first, istiodRoot, '-no_check_time')).toBe('OK');
  const { rootCerts = [] } = (await ztunnel.certificate(WEB)) ?? {};
  expect(rootCerts.map(({ pem }) => fingerprint(atob(pem)))).toEqual([fingerprint(istiodRoot)]);
  await expect.poll(async () => (await ztunnel.certificate(API))?.state).toContain('impersonation_denied');
  await ztunnel.until(async () => ![first, ''].includes(await leaf()));
  expect(ca.audit()).toContainEqual(
    expect.objectContaining({ caller: 'spiffe://cluster.local/ns/istio-system/sa/ztunnel', id: WEB }),
  );
});

test('istiod, with its CA off, serves TLS with the Secret and the ConfigMap that the controllers write', async () => {
  const secret = await dataOf('/api/v1/namespaces/istio-system/secrets/istiod-tls');
  const tls = Object.fromEntries(Object.entries(secret).map(([name, value]) => [name, atob(value)]));
  const supplied = { tls, ca: await rootConfigMap('istio-system') };
  const istiod = await startIstiod({ kubeconfig: cluster.kubeconfig, supplied });
  onTestFinished(async () => void (await istiod.stop('SIGKILL')));

  // A namespace that istiod never wrote to, and a client certificate of ours, as a VM would present.
  await cluster.namespace('later');
  const roots = await mountedRoot('later');
  const svid = await ca.request(web);
  const identity = {
    key: String(svid.key.export({ type: 'pkcs8', format: 'pem' })),
    chain: writeCertificates(svid.chain),
  };
  const servername = 'istiod.istio-system.svc';
  const socket = connect({
    host: '127.0.0.1',
    port: Number(istiod.address.split(':')[1]),
    servername,
    ca: roots,
    ALPNProtocols: ['h2'],
  });
  await once(socket, 'secureConnect');
  expect(socket.getPeerCertificate().fingerprint256).toBe(fingerprint(tls['tls.crt']));
  socket.destroy();

  const client = createClient({ server: istiod.address, serverName: servername, roots, identity });
  onTestFinished(client.close);
  await expect(requestSvid(client, await generateKey('P-256'))).rejects.toThrow('unknown service istio.v1.auth');
});
