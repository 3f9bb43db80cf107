import { existsSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { Server, ServerCredentials } from '@grpc/grpc-js';
import { expect, onTestFinished, test } from 'vitest';
import { watchCrls } from '../../../src/client/crls.js';
import { Secret } from '../../../src/generated/envoy/service/secret/v3/sds.js';
import { readCrls } from '../../../src/pki/crl.js';
import { revoke } from '../../../src/revocation/revocations.js';
import { openSds, openWorkloadApi, startAgentCa, startTestAgent } from '../../support/agent.js';
import { loopbackCertificate } from '../../support/crl.js';
import { scratch } from '../../support/directory.js';

const sockets = (directory = scratch()) => ({
  sds: { socket: join(directory, 'sds') },
  workloadApi: { socket: join(directory, 'api') },
});
const crlsIn = ({ resources }) => Secret.decode(resources[0].value).validationContext.crl?.inlineBytes.toString();

test('a revocation reaches the file, both sockets and the reload command, and stays while the CA is down', async () => {
  const ca = await startAgentCa({ crl: { sign: true } });
  const copy = join(scratch(), 'copy');
  const enrolling = await ca.enrolling();
  const file = join(enrolling.out, 'ca-crl.pem');
  const settings = { ...enrolling, ...sockets() };
  const agent = await startTestAgent({ ...settings, reload: { command: ['cp', file, copy] } });
  await agent.logged(/CRLs changed/);
  const sds = openSds(settings.sds.socket, ['ROOTCA']);
  const streams = ['fetchX509Svid', 'fetchX509Bundles'].map((call) =>
    openWorkloadApi(settings.workloadApi.socket, call),
  );
  await Promise.all([sds, ...streams].map(({ message }) => message(0)));

  const api = await ca.server.request({ token: 'api-token' });
  await revoke(ca.core.store, { by: 'id', target: api.id, revokedAt: Date.now() });
  await ca.server.tick();
  const pem = await ca.server.text('/crl.pem');
  const [crl] = readCrls(pem);
  expect([...crl.entries()]).toMatchObject([{ serial: api.chain[0].serial }]);
  expect(crlsIn(await sds.message(1))).toBe(pem);
  for (const { message } of streams) expect((await message(1)).crl).toEqual([crl.der]);
  await expect.poll(() => existsSync(copy) && readFileSync(copy, 'utf8')).toBe(pem);

  await Promise.all([ca.server.stop(), agent.stop()]);
  const again = { ...settings, ...sockets() };
  await (await startTestAgent(again)).svid();
  expect(crlsIn(await openSds(again.sds.socket, ['ROOTCA']).message(0))).toBe(pem);
});

test('CRLs are withdrawn when the CA stops publishing them', async () => {
  const ca = await startAgentCa({ crl: { sign: true } });
  const settings = { ...(await ca.enrolling()), ...sockets() };
  await (await startTestAgent(settings)).logged(/CRLs changed/);
  const sds = openSds(settings.sds.socket, ['ROOTCA']);
  await sds.message(0);
  await ca.restart({ crl: {} });
  expect(crlsIn(await sds.message(1))).toBeUndefined();
  expect(readFileSync(join(settings.out, 'ca-crl.pem'), 'utf8')).toBe('');
});

test('a CA that lacks the call has no CRLs', async () => {
  const { key, cert, root } = loopbackCertificate();
  const pair = { private_key: Buffer.from(key), cert_chain: Buffer.from(cert) };
  const released = new Server();
  onTestFinished(() => released.forceShutdown());
  const port = await new Promise((resolve) =>
    released.bindAsync('127.0.0.1:0', ServerCredentials.createSsl(null, [pair]), (_error, bound) => resolve(bound)),
  );
  const received: string[] = [];
  const connection = { server: `127.0.0.1:${port}`, roots: root };
  await watchCrls(connection, async (pem) => void received.push(pem));
  expect(received).toEqual(['']);
});
