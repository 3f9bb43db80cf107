import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { readStatus } from '../../src/agent/read-status.js';
import { readIdentity, startAgentCa, startSteppedAgent } from '../support/agent.js';
import { WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { movableClock } from '../support/embedded.js';
import { makeCa } from '../support/openssl.js';

const DAY = 86_400_000;
const http = { listen: '127.0.0.1:0' };

let ca;
beforeAll(async () => {
  ca = await startAgentCa();
});

async function metric(agent, name: string) {
  const lines = (await (await agent.get('/metrics')).text()).split('\n');
  return Number(lines.find((line) => line.startsWith(`castellan_agent_${name}{identity="default"`))?.split(' ')[1]);
}

/** What `status` says once the first attempt has failed. */
async function problemOf(settings) {
  await (await startSteppedAgent(settings)).logged(/cannot be reached/);
  return (await readStatus(settings.out)).problems.renewal;
}

test('the metrics and the status follow a renewal, an outage and a stop', async () => {
  const own = await startAgentCa();
  const [settings, clock] = [{ ...(await own.enrolling()), http }, movableClock()];
  const agent = await startSteppedAgent(settings, clock);
  const first = await agent.svid();
  await agent.whenDue();
  await agent.svid(first);
  const expiry = Date.parse(readIdentity(settings.out).leaf.validTo);
  expect(await metric(agent, 'certificate_expiry_timestamp_seconds')).toBe(expiry / 1000);
  expect(await metric(agent, 'renewal_failures_total')).toBe(0);
  const renewed = await metric(agent, 'last_renewal_timestamp_seconds');
  expect(renewed * 1000).toBeGreaterThan(first.chain[0].notBefore + DAY / 100);
  expect(await readStatus(settings.out)).toMatchObject({ running: true, id: WEB, renewal: { failures: 0 } });

  await own.server.stop();
  await agent.whenDue();
  await agent.logged(/cannot be reached/);
  expect(await metric(agent, 'renewal_failures_total')).toBe(1);
  expect(await metric(agent, 'last_renewal_timestamp_seconds')).toBe(renewed);

  await agent.stop();
  const stopped = await readStatus(settings.out);
  expect(stopped).toMatchObject({ running: false, notReadyReason: expect.stringContaining('no agent answers') });
  expect(Date.parse(stopped.certificates[0].notAfter)).toBe(expiry);
});

test('a name that is not in server.names is named, beside those that are', async () => {
  expect(await problemOf({ ...(await ca.enrolling()), serverName: 'ca.example.org' })).toMatch(
    /its certificate is not for ca\.example\.org but for .*localhost.*; add that name to server\.names/,
  );
});

test('a wrong root is named', async () => {
  const caFile = join(scratch({ 'roots.pem': (await makeCa()).cert }), 'roots.pem');
  expect(await problemOf({ ...(await ca.enrolling()), caFile })).toContain('not under the roots that we trust');
});

test('a wrong clock is named', async () => {
  const [settings, behind] = [await ca.enrolling(), movableClock()];
  behind.advance(-DAY);
  await (await startSteppedAgent(settings, behind)).logged(/not installed/);
  expect((await readStatus(settings.out)).problems.renewal).toMatch(/not valid until .* this machine's clock says/);
});
