import { join } from 'node:path';
import { expect, test } from 'vitest';
import { readCurrent, startAgentCa, startTestAgent } from '../../support/agent.js';
import { WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { callingItself, startEnvoy } from '../../support/envoy.js';
import { waitFor } from '../../support/process.js';

test("Envoy follows a renewal over delta SDS, by Istio's file names", async () => {
  const ca = await startAgentCa();
  const settings = await ca.enrolling();
  const [socket, { out }] = [join(scratch(), 'sds'), settings];
  const agent = await startTestAgent({ ...settings, sds: { socket } });
  await agent.svid();
  const { listeners, clusters, url } = await callingItself(WEB);
  const [deltaListeners, deltaClusters] = JSON.parse(
    JSON.stringify([listeners, clusters])
      .replaceAll('"GRPC"', '"DELTA_GRPC"')
      .replaceAll('"default"', `"file-cert:${out}/cert-chain.pem~${out}/key.pem"`)
      .replaceAll('"ROOTCA"', `"file-root:${out}/root-cert.pem"`),
  );
  const envoy = await startEnvoy(socket, deltaListeners, deltaClusters);
  expect(await (await fetch(url)).text()).toBe('hello');

  const first = agent.identity.get();
  await agent.whenDue();
  await agent.svid(first);
  const serial = readCurrent(out).leaf.serialNumber.toLowerCase().replace(/^0+/, '');
  await waitFor(async () => (await envoy.page('/certs')).includes(serial));
  expect(await (await fetch(url)).text()).toBe('hello');
  expect(agent.log.filter(({ msg }) => /rejected|unknown/.test(msg))).toEqual([]);
});
