import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { exportIstio } from '../../src/admin/istio.js';
import { secretPath, textsOf } from '../../src/kubernetes/secrets.js';
import { writeCertificates } from '../../src/pki/certificate.js';
import { startCluster, type TestCluster } from '../support/cluster.js';
import { scratch } from '../support/directory.js';
import { openTestCore, startEmbedded } from '../support/embedded.js';
import { startIstiod, startPilotAgent } from '../support/istio.js';
import { opensslVerify } from '../support/openssl.js';

let cluster: TestCluster;
beforeAll(async () => {
  cluster = await startCluster();
  await cluster.namespace('istio-system');
});
afterAll(() => cluster?.stop());

test.each([
  ['istio-ca-secret', 1],
  ['cacerts', 2],
])('istiod signs with a CA that was exported to %s, and serves its %i root(s)', async (secret, count) => {
  const settings = { dataDir: scratch(), kubernetes: { kubeconfig: cluster.kubeconfig } };
  const root = (await startEmbedded(settings)).roots();
  const core = await openTestCore(settings);
  if (count === 2) await core.rotation.start();
  const { roots } = await exportIstio(core, { secret });

  // istiod fetches its own Secret, and has the other mounted.
  const cacerts = textsOf((await cluster.admin.get(secretPath('istio-system', 'cacerts'))) ?? {});
  const istiod = await startIstiod({ kubeconfig: cluster.kubeconfig, cacerts });
  const { token } = await cluster.pod('demo', 'web');
  const agent = startPilotAgent({ address: istiod.address, roots: root, token });
  onTestFinished(async () => void (await Promise.all([agent.stop('SIGKILL'), istiod.stop('SIGKILL')])));

  const svid = await agent.svid();
  expect(opensslVerify(writeCertificates(svid.chain.slice(0, 1)), root)).toBe('OK');
  expect(svid.roots).toHaveLength(count);
  // pilot-agent sorts the roots by their text, whatever order istiod sends.
  expect(svid.roots.map(({ fingerprint }) => fingerprint).sort()).toEqual(roots.map(({ sha256 }) => sha256).sort());
});
