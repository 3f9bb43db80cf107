import { expect, test } from 'vitest';
import { check } from '../../src/app/check.js';
import { ISSUER, startStandIn, tokenSigner } from '../support/api-server-stand-in.js';
import { WEB } from '../support/castellan.js';
import { openTestCore, startEmbedded } from '../support/embedded.js';

// Clusters whose tokens local mode cannot verify, though it has their accounts and pods.

const user = { username: 'system:serviceaccount:demo:web', groups: ['system:serviceaccounts'] };
const account = { metadata: { namespace: 'demo', name: 'web', uid: 'web' } };

test.each([
  ['forbids reading its keys', 403, ['warning', 'ok']],
  ['publishes no keys', 404, ['warning', 'ok']],
  ['has an external signer', 200, ['ok']],
])('in local mode, a cluster that %s is served by TokenReview, with no problem', async (_, status, results) => {
  const keys = [tokenSigner().jwk];
  let reviews = 0;
  const { kubeconfig } = await startStandIn(({ url, request, response, reply }) => {
    if (request.method === 'POST') {
      reviews++;
      reply(201, { status: { authenticated: true, audiences: ['istio-ca'], user } });
    } else if (url.searchParams.has('watch')) response.flushHeaders();
    else if (url.pathname.startsWith('/api/')) reply(200, { items: [account], metadata: { resourceVersion: '1' } });
    else reply(status, { issuer: ISSUER, keys });
  });
  const settings = { kubernetes: { kubeconfig }, verifiers: [{ type: 'kubernetes', mode: 'local' }] };
  const ca = await startEmbedded(settings);

  expect((await ca.request({ token: tokenSigner().token() })).id).toBe(WEB);
  expect([reviews, (await ca.get('/readyz')).status]).toEqual([1, 200]);
  expect(await ca.text('/metrics')).not.toMatch(/^castellan_problem/m);
  const findings = (await check(await openTestCore(settings))).filter(({ name }) => name === 'verifier kubernetes');
  expect(findings.map(({ result }) => result)).toEqual(results);
  await ca.stop();
});
