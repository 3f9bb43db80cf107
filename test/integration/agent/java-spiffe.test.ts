import { X509Certificate } from 'node:crypto';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { packageFile } from '../../../src/runtime/package.js';
import { launchAgent, startAgentCa } from '../../support/agent.js';
import { jsonLines, WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { launch } from '../../support/process.js';
import { fromMaven } from '../../support/programs.js';

test('java-spiffe gets, verifies and follows an SVID, and fetches the bundle', async () => {
  const classPath = await fromMaven(['io.spiffe:java-spiffe-core:0.8.17', 'io.spiffe:grpc-netty-linux:0.8.17']);
  const ca = await startAgentCa();
  const socket = join(scratch(), 'api');
  const flags = ['--out', scratch(), '--ttl', '20s', '--workload-api-socket', socket];
  const agent = launchAgent(['--server', ca.address, '--token', await ca.token(), ...flags]);
  await agent.logged('enrolled');
  const env = { ...process.env, SPIFFE_ENDPOINT_SOCKET: `unix://${socket}` };
  const client = launch('java', ['-cp', classPath, packageFile('test/interop/java/Workload.java')], { env });
  const updates = () => jsonLines(client.output.stdout);
  await client.until(() => updates().length >= 2);

  const renewed = await agent.until(() =>
    agent.events('renewed').find(({ serial }) => BigInt(`0x${serial}`) === BigInt(`0x${updates()[1].serial}`)),
  );
  const root = new X509Certificate(ca.server.roots()).raw.toString('base64');
  expect([renewed.id, updates()[1]]).toMatchObject([WEB, { id: WEB, root }]);
  await client.stop();
  expect(await agent.stop()).toBe(0);
});
