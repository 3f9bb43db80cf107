import { join } from 'node:path';
import { status } from '@grpc/grpc-js';
import { expect, test } from 'vitest';
import { writeCertificates } from '../../src/pki/certificate.js';
import { writePrivateKey } from '../../src/pki/signer.js';
import { DAY, HOUR, MINUTE } from '../../src/runtime/time.js';
import { openSds, openWorkloadApi, startAgentCa, startSteppedAgent } from '../support/agent.js';
import { scratch } from '../support/directory.js';

async function serving(settings) {
  const [sds, api] = [join(scratch(), 'sds'), join(scratch(), 'api')];
  const sockets = { sds: { socket: sds }, workloadApi: { socket: api }, http: { listen: '127.0.0.1:0' } };
  const agent = await startSteppedAgent({ ...sockets, ...settings });
  return { agent, sds, api, first: await agent.svid() };
}

test('a certificate that expires while the CA is down is withheld until the next, and the roots are not', async () => {
  const ca = await startAgentCa();
  const { agent, sds, api } = await serving({ ...(await ca.enrolling()), ttl: '1h' });
  const open = openWorkloadApi(api);
  await open.message(0);
  await ca.server.stop();
  await agent.after(2 * HOUR);

  const [late, secrets] = [openWorkloadApi(api), openSds(sds, ['default', 'ROOTCA'])];
  const expired = { code: status.UNAVAILABLE, details: expect.stringContaining('has expired') };
  await expect.poll(() => [open.error, late.error]).toMatchObject([expired, expired]);
  expect([open.messages.length, late.messages.length]).toEqual([1, 0]);
  expect(Object.keys(await secrets.secrets(0))).toEqual(['ROOTCA']);
  expect((await openWorkloadApi(api, 'fetchX509Bundles').message(0)).bundles).toHaveProperty([
    'spiffe://cluster.local',
  ]);
  const ready = await agent.get('/readyz');
  expect([ready.status, await ready.text()]).toEqual([503, 'the certificate of default has expired\n']);
  const problems = async () => (await (await agent.get('/debug/sds/workload')).json()).problems;
  expect((await problems())['expiry default']).toMatch(/expired at .*; no socket serves it/);

  await ca.restart();
  ca.clock.advance(2 * HOUR);
  const next = await agent.after(MINUTE);
  expect((await secrets.secrets(1)).default.chain).toBe(writeCertificates(next.chain));
  expect((await openWorkloadApi(api).message(0)).svids[0].x509Svid).toEqual(next.chain[0].der);
  expect(await problems()).not.toHaveProperty(['expiry default']);
});

test('so is a mounted or a gateway certificate, which is served again if the clock is put back', async () => {
  const { key, chain, roots } = await (await startAgentCa()).server.request();
  const mounted = scratch({
    'tls.key': writePrivateKey(key),
    'tls.crt': writeCertificates(chain),
    'ca.crt': writeCertificates(roots),
  });
  const { agent, sds } = await serving({ mounted, gateways: { edge: mounted } });
  await agent.after(2 * DAY);
  const stream = openSds(sds, ['default', 'ROOTCA', 'edge', 'edge-cacert']);
  expect(Object.keys(await stream.secrets(0))).toEqual(['ROOTCA', 'edge-cacert']);
  await agent.logged(/certificate of edge expired/);
  await agent.after(-2 * DAY);
  expect(Object.keys(await stream.secrets(1))).toEqual(['default', 'ROOTCA', 'edge', 'edge-cacert']);
});
