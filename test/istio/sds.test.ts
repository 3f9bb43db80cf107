import { existsSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startAgentCa, startTestAgent } from '../support/agent.js';
import { WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { callingItself, envoyConfig, envoyProgram } from '../support/envoy.js';
import { startPilotAgent } from '../support/istio.js';
import { freePort } from '../support/process.js';

const SOCKET = './var/run/secrets/workload-spiffe-uds/socket';

test("pilot-agent leaves SDS to the agent on its socket, and its Envoy follows the agent's renewals", async () => {
  const ca = await startAgentCa();
  const [admin, { listeners, clusters, url }] = [await freePort(), await callingItself(WEB)];
  const directory = scratch({ 'envoy.json': JSON.stringify(envoyConfig(SOCKET, admin, listeners, clusters)) });
  const agent = await startTestAgent({ ...(await ca.enrolling()), sds: { socket: join(directory, SOCKET) } });
  const first = await agent.svid();

  const proxyConfig = {
    discoveryAddress: '127.0.0.1:1',
    binaryPath: await envoyProgram(),
    customConfigFile: './envoy.json',
    proxyAdminPort: admin,
    concurrency: 1,
    terminationDrainDuration: '0s',
  };
  const env = { DISABLE_ENVOY: 'false', OUTPUT_CERTS: '', PROXY_CONFIG: JSON.stringify(proxyConfig) };
  const pilot = startPilotAgent({ address: ca.address, roots: ca.server.roots(), directory, env });
  const holds = ({ chain }) =>
    pilot.until(async () =>
      (await (await fetch(`http://127.0.0.1:${admin}/certs`)).text()).includes(chain[0].serial.replace(/^0+/, '')),
    );
  try {
    await holds(first);
    expect(pilot.log()).toContain('Existing workload SDS socket found');
    await agent.whenDue();
    await holds(await agent.svid(first));
    expect(await pilot.until(async () => (await fetch(url)).text())).toBe('hello');
    await expect
      .poll(() => ca.server.audit().map(({ verifier }) => verifier))
      .toEqual(['join-token', 'client-certificate']);
  } finally {
    await pilot.stop();
  }
  expect(existsSync(join(directory, SOCKET))).toBe(true);
});
