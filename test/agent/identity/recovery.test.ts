import { readdirSync, statSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { Server, ServerCredentials, status } from '@grpc/grpc-js';
import { describe, expect, onTestFinished, test } from 'vitest';
import { requireRecord } from '../../../src/ca/continuity/creation.js';
import { TrustService } from '../../../src/generated/castellan/v1/trust.js';
import { writeCertificates } from '../../../src/pki/certificate.js';
import { startAgentCa, startSteppedAgent } from '../../support/agent.js';
import { WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { makeCa } from '../../support/openssl.js';

// No clock is moved here, so no renewal is due for half a day.

describe('after an emergency rotation, an agent does not wait for its next renewal', () => {
  async function emergency(ca) {
    await ca.core.rotation.emergency((await requireRecord(ca.core)).epoch, { keepNew: false });
    await ca.restart();
  }

  test('when it is started with a new join token', async () => {
    const ca = await startAgentCa();
    const settings = await ca.enrolling();
    const before = await startSteppedAgent(settings);
    await before.svid();
    await before.stop();
    await emergency(ca);
    const agent = await startSteppedAgent({ ...settings, token: await ca.token() });
    expect(writeCertificates((await agent.after(0)).roots)).toBe(ca.server.roots());
  });

  test('when its CA file gets the new root', async () => {
    const ca = await startAgentCa();
    const caFile = join(scratch({ roots: ca.server.roots() }), 'roots');
    const agent = await startSteppedAgent({ ...(await ca.enrolling()), token: 'web-token', caFile });
    await agent.svid();
    await emergency(ca);
    writeFileSync(caFile, ca.server.roots());
    expect(writeCertificates((await agent.after(0)).roots)).toBe(ca.server.roots());
  });
});

test('a server that is not the CA cannot end an enrolment by refusing to show its roots', async () => {
  const { key, cert } = makeCa();
  const stranger = new Server();
  stranger.addService(TrustService, { getRoots: (_call, reply) => reply({ code: status.PERMISSION_DENIED }) });
  const tls = ServerCredentials.createSsl(null, [{ private_key: Buffer.from(key), cert_chain: Buffer.from(cert) }]);
  const port = await new Promise((resolve) =>
    stranger.bindAsync('127.0.0.1:0', tls, (_error, bound) => resolve(bound)),
  );
  onTestFinished(() => stranger.forceShutdown());

  const ca = await startAgentCa();
  const agent = await startSteppedAgent({ ...(await ca.enrolling()), servers: [`127.0.0.1:${port}`, ca.address] });
  expect(await Promise.race([agent.refused, agent.svid()])).toMatchObject({ id: WEB });
});

test('a stricter mode leaves no copy of the key under the old one', async () => {
  const ca = await startAgentCa();
  const settings = await ca.enrolling();
  const open = await startSteppedAgent({ ...settings, files: { mode: '0644' } });
  await open.svid();
  await open.stop();
  await startSteppedAgent(settings);
  const copies = readdirSync(settings.out, { recursive: true }).filter((name) => name.endsWith('key.pem'));
  expect(new Set(copies.map((name) => statSync(join(settings.out, name)).mode & 0o777))).toEqual(new Set([0o600]));
});
