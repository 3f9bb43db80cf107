import { beforeAll, expect, test } from 'vitest';
import { readCertificates } from '../../src/pki/certificate.js';
import { certManagerSuite, NAMESPACE, RULES } from '../support/cert-manager.js';
import { startCluster, type TestCluster } from '../support/cluster.js';
import { scratch } from '../support/directory.js';
import { startEmbedded } from '../support/embedded.js';
import { istioProgram } from '../support/istio.js';
import { makeCa } from '../support/openssl.js';
import { freePort, launch } from '../support/process.js';
import { rootsFile } from '../support/signer.js';
import { documented, EMPTY_ORGANIZATION } from '../support/upstream-contract.js';

// cert-manager's own controller and CRDs, with its CA issuer and its approver. Its webhook does not run.

const root = makeCa();
const issuer = makeCa({}, root);
let cluster: TestCluster;

async function startController(flags: Record<string, string>) {
  const all = {
    kubeconfig: cluster.kubeconfig,
    'leader-elect': 'false',
    'metrics-listen-address': `127.0.0.1:${await freePort()}`,
    'internal-healthz-listen-address': `127.0.0.1:${await freePort()}`,
    ...flags,
  };
  const args = Object.entries(all).map(([name, value]) => `--${name}=${value}`);
  return launch(istioProgram('cert-manager-controller'), args, { env: { HOME: scratch() } });
}

beforeAll(async () => {
  const crds = istioProgram('cert-manager.crds.yaml');
  cluster = await startCluster();
  await cluster.kubectl(['create', '-f', crds]);
  await cluster.kubectl(['wait', '--for=condition=Established', 'crd', '--all', '--timeout=2m']);
  for (const namespace of [NAMESPACE, 'reviewed']) await cluster.namespace(namespace);
  const stringData = { 'tls.crt': issuer.cert + root.cert, 'tls.key': issuer.key };
  await cluster.ensure(`/api/v1/namespaces/${NAMESPACE}/secrets`, { metadata: { name: 'company-ca' }, stringData });
  const manifest = documented('yaml', 'kind: Issuer', 'guides/cert-manager.md').replace('castellan-system', NAMESPACE);
  for (const kind of ['Issuer', 'ClusterIssuer'])
    await cluster.kubectl(['create', '-f', '-'], manifest.replace('kind: Issuer', `kind: ${kind}`));

  await startController({
    controllers: 'issuers,clusterissuers,certificaterequests-issuer-ca',
    'cluster-resource-namespace': NAMESPACE,
  });
  await startController({ controllers: 'certificaterequests-approver', namespace: NAMESPACE });
  const issuers = ['issuer/mesh', 'clusterissuer/mesh'];
  await cluster.kubectl(['wait', '--for=condition=Ready', '-n', NAMESPACE, ...issuers, '--timeout=5m']);
});

const LEAF_LINTS = [EMPTY_ORGANIZATION, 'w_ext_subject_key_identifier_missing_sub_cert'];
const { settingsFor } = certManagerSuite(() => cluster, rootsFile(root.cert), LEAF_LINTS);

test('its CA issuer leaves out the path length that the CSR asks for, as the reference says', async () => {
  const ca = await startEmbedded(await settingsFor('intermediate', {}, RULES));
  const [, ours, theirs] = (await ca.request()).chain;
  expect(ours.isCa).toBe(true);
  expect(ours.maxPathLength).toBeUndefined();
  expect(theirs.serial).toBe(readCertificates(issuer.cert)[0].serial);
});
