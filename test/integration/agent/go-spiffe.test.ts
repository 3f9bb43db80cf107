import { join } from 'node:path';
import { expect, test } from 'vitest';
import { enroll } from '../../../src/agent/identity/enroll.js';
import { revoke } from '../../../src/revocation/revocations.js';
import { launchAgent, startAgentCa } from '../../support/agent.js';
import { jsonLines, WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { fileOf, startPartner, webCertificate } from '../../support/federation.js';
import { buildGo } from '../../support/interop.js';
import { launch, mustRun } from '../../support/process.js';

async function fetchWithGo({ trustDomain, url }, ...authentication: string[]) {
  return JSON.parse(await mustRun(await buildGo('federation'), ['fetch', trustDomain, url, ...authentication]));
}

test('go-spiffe gets and follows an SVID and CRLs, with the roots that its own bundle endpoint gave our CA', async () => {
  const [workload, federation] = [await buildGo('workload'), await buildGo('federation')];
  const partner = await startPartner();
  const [endpointId, directory] = ['spiffe://partner.example/bundles', scratch()];
  await enroll({ server: partner.address, token: await partner.token(endpointId), directory });
  const endpoint = launch(federation, ['serve', 'partner.example', directory]);
  const url = `https://${await endpoint.until(() => endpoint.output.stdout.trim())}/`;

  const ca = await startAgentCa({ crl: { sign: true }, federation: { peers: [{ ...partner.peer, url, endpointId }] } });
  const socket = join(scratch(), 'api');
  const flags = ['--out', scratch(), '--ttl', '10s', '--workload-api-socket', socket];
  const agent = launchAgent(['--server', ca.address, '--token', await ca.token(), ...flags]);
  await agent.logged('enrolled');
  const client = launch(workload, [socket]);
  const updates = () => jsonLines(client.output.stdout);
  await client.until(() => new Set(updates().map(({ serial }) => serial)).size >= 2);
  await client.until(() => updates().at(-1).bundles['partner.example']);

  const bundles = { 'cluster.local': ca.server.roots(), 'partner.example': partner.server.roots() };
  expect(updates().at(-1)).toMatchObject({ id: WEB, bundles, fetched: bundles });

  const { id, chain } = await ca.server.request({ token: 'api-token' });
  await revoke(ca.core.store, { by: 'id', target: id, revokedAt: Date.now() });
  await expect.poll(() => updates().at(-1).revoked).toEqual([chain[0].serial, chain[0].serial]);
  await Promise.all([client.stop(), endpoint.stop()]);
  expect(await agent.stop()).toBe(0);
});

test('go-spiffe fetches our bundle by https_spiffe, also with only the root from before a rotation', async () => {
  const ca = await startPartner({ rotation: { minWait: '1s' } });
  const { bundleFile, endpointId } = ca.peer;
  const first = await fetchWithGo(ca.peer, bundleFile, endpointId);
  expect(first).toEqual({ roots: ca.server.roots(), sequence: 1, hint: 1 });
  await expect(fetchWithGo(ca.peer, bundleFile, `${endpointId}-2`)).rejects.toThrow('unexpected ID');

  await ca.core.rotation.start();
  await expect.poll(() => ca.server.roots()).not.toContain(first.roots);
  expect(await fetchWithGo(ca.peer, bundleFile, endpointId)).toEqual({
    roots: ca.server.roots(),
    sequence: 4,
    hint: 1,
  });
});

test('go-spiffe fetches our bundle by https_web', async () => {
  const web = webCertificate();
  const ca = await startPartner({}, { certificate: web.files });
  expect(await fetchWithGo(ca.peer, web.caFile)).toEqual({ roots: ca.server.roots(), sequence: 1, hint: 300 });
  await expect(fetchWithGo(ca.peer, fileOf(ca.server.roots()))).rejects.toThrow('unknown authority');
});
