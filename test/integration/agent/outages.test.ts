import { expect, test } from 'vitest';
import { enroll } from '../../../src/agent/identity/enroll.js';
import { writeCertificates } from '../../../src/pki/certificate.js';
import { startAgentCa, startTestAgent } from '../../support/agent.js';
import { WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { startRelay } from '../../support/relay.js';

// gRPC's deadlines and TLS's validity checks go by the real clock, so these take real seconds.

test('an agent passes over an address that has gone silent', async () => {
  const ca = await startAgentCa();
  const relay = await startRelay(Number(ca.address.split(':')[1]));
  const servers = [`127.0.0.1:${relay.port}`, ca.address];
  const agent = await startTestAgent({ ...(await ca.enrolling()), servers, ttl: '4s' });
  const first = await agent.svid();
  relay.lose(true);
  expect((await agent.svid(first)).id).toBe(WEB);
});

test('a machine that was off for a whole rotation renews without help', async () => {
  const ca = await startAgentCa({ certificates: { maxTtl: '1s' }, rotation: { minWait: '1s' } });
  const out = scratch();
  const before = await enroll({ server: ca.address, token: await ca.token(), directory: out });
  await ca.core.rotation.start();
  await expect.poll(() => ca.server.roots()).not.toContain(before.roots[0].pem);
  const agent = await startTestAgent({ servers: [ca.address], out });
  const after = await agent.after(0);
  expect(writeCertificates(after.roots)).toBe(ca.server.roots());
  // By now it authenticates the CA by the new root alone.
  expect((await agent.svid(after)).id).toBe(WEB);
});
