import { expect, test } from 'vitest';
import { createCsr } from '../../src/pki/create-csr.js';
import { generateKey, localSigner } from '../../src/pki/signer.js';
import { ISSUER, startStandIn, tokenSigner } from '../support/api-server-stand-in.js';
import { openTestCa } from '../support/pipeline.js';

/** A cluster that accepts its account `web`, and leaves every other review unanswered. */
async function standInCluster() {
  const signer = tokenSigner();
  const token = signer.token();
  const unanswered: (() => void)[] = [];
  const { kubeconfig } = await startStandIn(({ request, body, reply }) => {
    if (request.method === 'GET') return reply(200, { issuer: ISSUER, keys: [signer.jwk] });
    if (!body.includes(token)) return unanswered.push(() => reply(201, { status: { error: 'invalid bearer token' } }));
    const user = { username: 'system:serviceaccount:demo:web', groups: ['system:serviceaccounts'] };
    reply(201, { status: { authenticated: true, audiences: ['istio-ca'], user } });
  });
  return { signer, token, kubeconfig, unanswered };
}

test("a cluster whose API server hangs takes none of another cluster's slots, under any of its names", async () => {
  const [home, east] = [await standInCluster(), await standInCluster()];
  const { pipeline } = await openTestCa({
    limits: { concurrency: 4 },
    kubernetes: { kubeconfig: home.kubeconfig, timeout: '10m' },
    verifiers: [{ type: 'kubernetes', clusters: [{ id: 'east', aliases: ['e'], kubeconfig: east.kubeconfig }] }],
  });
  const csr = await createCsr(localSigner(await generateKey('P-256')));
  const ask = (token: string, address: string, clusterId?: string) =>
    pipeline
      .request('test', {
        credentials: { token, address, header: () => clusterId, certificates: () => [] },
        csr,
        ttl: 0,
        cancelled: () => false,
      })
      .then(
        () => 'issued',
        ({ reason }) => reason,
      );

  const stuck = ['east', 'east', 'e', 'e'].map((name, at) => ask(east.signer.token(`a${at}`), `192.0.2.${at}`, name));
  await expect.poll(() => east.unanswered.length).toBe(4);
  const outcomes: string[] = [];
  void ask(home.token, '192.0.2.9').then((outcome) => outcomes.push(outcome));
  await expect.poll(() => outcomes).toEqual(['issued']);

  for (const answer of east.unanswered) answer();
  expect(await Promise.all(stuck)).toEqual(Array(4).fill('token_invalid'));
});
