import { existsSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { launchAgent, openSds, readCurrent, readIdentity, startAgentCa } from '../../support/agent.js';
import { castellan, WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { GCP_ID, startGcp } from '../../support/gcp.js';
import { freePort } from '../../support/process.js';

let ca;
beforeAll(async () => {
  ca = await startAgentCa();
});

test('flags are laid over the file, whose paths start beside it, and a signal ends the agent with a stream open', async () => {
  const home = scratch();
  const config = `servers: ["127.0.0.1:1"]\r\nout: ./certs\r\nsds: { socket: ./unused, mode: 0666 }\r
reload: { command: [touch, "${home}/reloaded"] }`;
  const directory = scratch({ 'agent.yaml': config });
  const [socket, token] = [join(home, 'sds'), await ca.token()];
  const servers = ['--server', `127.0.0.1:${await freePort()}`, '--server', ca.address];
  const agent = launchAgent(
    ['--config', join(directory, 'agent.yaml'), ...servers, '--ttl', '2s', '--sds-socket', socket],
    {
      env: { ...process.env, CASTELLAN_TOKEN: token },
    },
  );
  await agent.logged('renewed');
  await agent.until(() => existsSync(join(home, 'reloaded')));
  expect(statSync(socket).mode & 0o777).toBe(0o666);
  await openSds(socket, ['default']).message(0);
  expect(await agent.stop()).toBe(0);
  expect(readCurrent(join(directory, 'certs')).leaf.subjectAltName).toBe(`URI:${WEB}`);
  expect(existsSync(socket)).toBe(false);
  expect(agent.output.stderr).not.toContain(token.split('.')[2]);
});

test('a token that the CA refuses exits 1, and one that is cut short exits 2', async () => {
  const token = await ca.token();
  const start = (text: string) => castellan(['agent', '--server', ca.address, '--out', scratch(), '--token', text]);
  const unknown = token.replace(/^cjt1\.\w+/, `cjt1.${'0'.repeat(16)}`);
  expect(await Promise.all([start(unknown), start(token.slice(0, -3))])).toMatchObject([
    { code: 1, stderr: expect.stringContaining('token_unknown') },
    { code: 2, stderr: expect.stringContaining('not a whole join token') },
  ]);
});

test("enroll takes a cloud credential, which needs the CA's roots", async () => {
  const gcp = await startGcp();
  const cloud = await startAgentCa({ verifiers: [gcp.verifier] });
  const out = scratch({ 'root-cert.pem': cloud.server.roots() });
  const credential = [
    '--credential',
    'gcp',
    '--audience',
    'cluster.local',
    '--credential-endpoint',
    gcp.metadata.origin,
  ];
  const flags = ['enroll', '--server', cloud.address, '--out', out, ...credential];
  expect(await castellan(flags)).toMatchObject({ code: 2, stderr: expect.stringContaining('--ca-file') });
  expect(await castellan([...flags, '--ca-file', join(out, 'root-cert.pem')])).toMatchObject({ code: 0 });
  expect(readIdentity(out).leaf.subjectAltName).toBe(`URI:${GCP_ID}`);
});
