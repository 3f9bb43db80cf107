import { copyFileSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { openSds, openWorkloadApi, readIdentity, startAgentCa } from '../../support/agent.js';
import { AWS_ROLE_ID, startSts } from '../../support/aws-identity.js';
import { AGENT_BUNDLE, castellan, WEB } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { launch, run } from '../../support/process.js';

const BUSY = { code: 1, stderr: expect.stringContaining('another castellan agent or enroll is working there') };
/** What release 0.1.0 does to lock a directory. */
const SQLITE_LOCK = `const database = new (require('better-sqlite3'))(process.argv[1] + '/.lock', { timeout: 0 });
database.exec('PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE');
console.log('locked');
if (process.argv[2]) setInterval(() => database, 1000);`;

let ca;
let alone: string;
beforeAll(async () => {
  ca = await startAgentCa();
  alone = join(scratch(), 'castellan-agent.mjs');
  copyFileSync(AGENT_BUNDLE, alone);
});

const command = (out: string, ...flags: string[]) =>
  [process.execPath, ['--no-addons', alone, '--server', ca.address, '--out', out, ...flags], { env: {} }] as const;

async function start(event: string, out: string, ...flags: string[]) {
  const agent = launch(...command(out, ...flags));
  await agent.until(() => [event, 'started'].every((msg) => agent.output.stderr.includes(`"msg":"${msg}"`)));
  return agent;
}

test('the file is under 5 MB, and carries the licences of what it holds', () => {
  const text = readFileSync(alone, 'latin1');
  expect(text.length).toBeLessThan(5e6);
  expect(text).toMatch(/^\/\/ @grpc\/grpc-js \S+ \(Apache-2.0\)$/m);
  expect(text).toMatch(/^\/\/ Copyright .* Colin McDonnell/m);
});

test('far from any package, it enrols, serves both sockets, and holds its directory until it is killed', async () => {
  const out = scratch();
  const [sds, api] = [join(out, 'sds'), join(out, 'api')];
  const agent = await start(
    'enrolled',
    out,
    '--token',
    await ca.token(),
    '--sds-socket',
    sds,
    '--workload-api-socket',
    api,
  );
  expect((await openSds(sds, ['default']).secrets(0)).default.chain).toBe(readIdentity(out).chain);
  expect((await openWorkloadApi(api).message(0)).svids[0].spiffeId).toBe(WEB);
  expect(await run(...command(out))).toMatchObject(BUSY);
  expect(await castellan(['agent', '--server', ca.address, '--out', out])).toMatchObject(BUSY);

  await agent.stop('SIGKILL');
  expect(await (await start('resumed', out)).stop()).toBe(0);
  expect(readdirSync(out).filter((name) => name.startsWith('.lock'))).toEqual(['.lock']);
});

test('it holds the AWS SDK, for the aws-iam credential', async () => {
  const { verifier, credential } = await startSts();
  const cloud = await startAgentCa({ verifiers: [verifier] });
  const settings = JSON.stringify({ servers: cloud.address, credential, caFile: 'roots.pem', out: 'out' });
  const directory = scratch({ 'agent.json': settings, 'roots.pem': cloud.server.roots() });
  const agent = launch(process.execPath, [alone, '--config', join(directory, 'agent.json')]);
  await agent.until(() => agent.output.stderr.includes('"enrolled"'));
  expect(readIdentity(join(directory, 'out')).leaf.subjectAltName).toBe(`URI:${AWS_ROLE_ID}`);
  await agent.stop();
});

test('status asks the running agent, and exits 3 once it has gone', async () => {
  const out = scratch();
  const agent = await start('enrolled', out, '--token', await ca.token());
  const shown = await run(process.execPath, [alone, 'status', '--out', out]);
  expect(shown).toMatchObject({ code: 0, stdout: expect.stringMatching(/Identity +default \(spiffe:.*\n.*\nExpiry /) });
  await agent.stop('SIGKILL');
  const { code, stdout } = await castellan(['agent', 'status', '--out', out, '--json']);
  expect([code, JSON.parse(stdout)]).toMatchObject([3, [{ name: 'default', running: false }]]);
});

test('it holds several identities, and serves their metrics', async () => {
  const identities = { web: { token: await ca.token(), out: 'web' }, api: { token: await ca.token(), out: 'api' } };
  const settings = { servers: ca.address, http: { listen: '127.0.0.1:0' }, identities };
  const config = join(scratch({ 'agent.json': JSON.stringify(settings) }), 'agent.json');
  const agent = launch(process.execPath, [alone, '--config', config]);
  const [, address] = await agent.until(() => /"http":"(.*?)"/.exec(agent.output.stderr));
  await agent.until(async () => (await fetch(`http://${address}/readyz`)).ok);
  expect(await (await fetch(`http://${address}/metrics`)).text()).toContain('castellan_agent_ready{identity="api"} 1');
  const { stdout } = await run(process.execPath, [alone, 'status', '--config', config, '--json']);
  expect(JSON.parse(stdout)).toMatchObject([
    { name: 'web', running: true },
    { name: 'api', running: true },
  ]);
  expect(await agent.stop()).toBe(0);
});

test("it and an agent that takes SQLite's lock keep each other out, and take turns", async () => {
  const out = scratch();
  const earlier = launch(process.execPath, ['-e', SQLITE_LOCK, out, 'hold']);
  await earlier.until(() => earlier.output.stdout.includes('locked'));
  const token = await ca.token();
  expect(await run(...command(out, '--token', token))).toMatchObject(BUSY);
  await earlier.stop('SIGKILL');

  const agent = await start('enrolled', out, '--token', token);
  const lock = () => run(process.execPath, ['-e', SQLITE_LOCK, out]);
  expect(await lock()).toMatchObject({ code: 1, stderr: expect.stringContaining('SQLITE_NOTADB') });
  await agent.stop();
  expect(await lock()).toMatchObject({ code: 0, stdout: 'locked\n' });
});
