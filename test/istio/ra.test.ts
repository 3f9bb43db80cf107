import { expect, test } from 'vitest';
import { staticTokens, WEB } from '../support/castellan.js';
import { startEmbedded } from '../support/embedded.js';
import { startPilotAgent, startZtunnel } from '../support/istio.js';
import { startSigner } from '../support/signer.js';

const ZTUNNEL = 'spiffe://cluster.local/ns/istio-system/sa/ztunnel';

async function startRa() {
  const ca = await startEmbedded({
    authority: (await startSigner()).ra,
    verifiers: [staticTokens({ 'web-token': WEB, 'node-token': ZTUNNEL })],
    policy: [{ id: ZTUNNEL, mayActFor: [WEB] }],
  });
  return { address: ca.address, roots: ca.roots() };
}

test("an RA forwards pilot-agent's CSR", async () => {
  const agent = startPilotAgent({ ...(await startRa()), token: 'web-token' });
  expect((await agent.svid()).id).toBe(WEB);
  await agent.stop('SIGKILL');
});

test("an RA forwards ztunnel's CSR", async () => {
  const workloads = [{ namespace: 'demo', serviceAccount: 'web' }];
  const ztunnel = startZtunnel({ ...(await startRa()), token: 'node-token', workloads });
  await expect.poll(() => ztunnel.certificate(WEB), { timeout: 120_000 }).toMatchObject({ state: 'Available' });
  await ztunnel.stop('SIGKILL');
});
