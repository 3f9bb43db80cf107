import { X509Certificate } from 'node:crypto';
import { expect, test } from 'vitest';
import { readCertificates } from '../../src/pki/certificate.js';
import { adminJson, startServer, staticTokens, WEB, writeConfig } from '../support/castellan.js';
import { startPilotAgent, startZtunnel } from '../support/istio.js';

const ZTUNNEL = 'spiffe://cluster.local/ns/istio-system/sa/ztunnel';

test('pilot-agent and ztunnel follow a rotation with no restart, though their root files never change', async () => {
  const ca = await startServer(
    writeConfig({
      certificates: { maxTtl: '12s' },
      rotation: { minWait: '1s' },
      // So that each renewal authenticates the CA anew.
      server: { maxConnectionAge: '3s' },
      verifiers: [staticTokens({ 'web-token': WEB, 'ztunnel-token': ZTUNNEL })],
      policy: [{ id: ZTUNNEL, mayActFor: [WEB] }],
    }),
  );
  const target = { address: ca.address, roots: await ca.text('/bundle.pem') };
  const agent = startPilotAgent({ ...target, token: 'web-token' });
  const ztunnel = startZtunnel({
    ...target,
    token: 'ztunnel-token',
    workloads: [{ namespace: 'demo', serviceAccount: 'web' }],
  });

  const holdings = {
    async 'pilot-agent'() {
      const { chain, roots } = await agent.svid();
      return { leaf: chain[0], roots };
    },
    async ztunnel() {
      const { certChain, rootCerts } = await ztunnel.until(async () => {
        const held = await ztunnel.certificate(WEB);
        return held?.certChain.length && held;
      });
      const read = ({ pem }) => readCertificates(atob(pem));
      return { leaf: read(certChain[0])[0], roots: rootCerts.flatMap(read) };
    },
  };
  const [oldRoot] = readCertificates(target.roots);
  const nameOf = (subject: string) => (subject === oldRoot.name ? 'old' : 'new');
  const stages = { 'pilot-agent': new Set(), ztunnel: new Set() };

  async function look() {
    const held = await Promise.all(Object.values(holdings).map((read) => read()));
    for (const [index, name] of Object.keys(holdings).entries()) {
      const { leaf, roots } = held[index];
      stages[name].add(`${nameOf(leaf.issuerName)} leaf, trusts ${roots.map((root) => nameOf(root.name)).sort()}`);
      const peerRoots = held[1 - index].roots;
      if (!peerRoots.some(({ publicKey }) => new X509Certificate(leaf.pem).verify(publicKey)))
        stages[name].add('not trusted');
    }
    return Object.values(stages).every((seen) => seen.has('new leaf, trusts new'));
  }

  await look();
  await adminJson(ca.config, 'rotate', 'start');
  await agent.until(look);
  const expected = [
    'old leaf, trusts old',
    'old leaf, trusts new,old',
    'new leaf, trusts new,old',
    'new leaf, trusts new',
  ];
  expect([...stages['pilot-agent']]).toEqual(expected);
  expect([...stages.ztunnel]).toEqual(expected);
  expect(ca.audit().filter(({ audit }) => audit !== 'issued')).toEqual([]);
});
