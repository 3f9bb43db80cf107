import { once } from 'node:events';
import { readFileSync, renameSync, rmSync } from 'node:fs';
import { Agent, createServer, get } from 'node:http';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { MIB, readBody, send } from '../../../src/runtime/http.js';
import { deny, on, peer, to, yamlOf } from '../../access/manifests.js';
import { http, idOf, machine, tcp } from '../../distribution/manifests.js';
import { launchAgent } from '../../support/agent.js';
import { admin, castellan, startServer, writeConfig } from '../../support/castellan.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { envoyProgram } from '../../support/envoy.js';
import { freePort, launch, waitFor } from '../../support/process.js';
import { fromRelease } from '../../support/programs.js';

// One CA with two workers, and two machines, each with its agent and its Envoy. The tests follow one another.

const API_ADDRESS = '127.0.0.2';
const DRAIN_SECONDS = 4;
const app = createServer({ keepAliveTimeout: 0 }, (_request, response) => response.end('hello'));
const policy = scratch();
let [config, ca, web, api, port, tcpPort] = [] as never[];

function publish(name: string, ...objects) {
  writeFiles(policy, { '.draft': yamlOf(objects) });
  renameSync(join(policy, '.draft'), join(policy, name));
}
const setMode = (mode: string) => publish('mode.yaml', peer('api', { ...on('api'), mtls: { mode } }));
const denyPath = (path: string) => publish('deny.yaml', deny(to({ paths: [path], ports: [String(port)] })));
const describeApi = (...more) =>
  publish(
    'api.yaml',
    machine('api', { address: API_ADDRESS, ports: [...more, http(port), tcp(tcpPort)], appPort: app.address().port }),
  );

async function startMachine(directory: string, ...flags: string[]) {
  const envoyDirectory = join(directory, 'envoy');
  const agent = launchAgent(['--server', ca.address, '--out', directory, '--envoy-dir', envoyDirectory, ...flags]);
  await agent.logged('started');
  const options = ['--disable-hot-restart', '--reject-unknown-dynamic-fields', '--concurrency', '1', '-l', 'warn'];
  const drain = ['--drain-time-s', String(DRAIN_SECONDS), '--drain-strategy', 'immediate'];
  const envoy = launch(await envoyProgram(), ['-c', join(envoyDirectory, 'envoy.json'), ...options, ...drain]);
  return { agent, envoy, directory, roots: () => readFileSync(join(directory, 'root-cert.pem'), 'utf8') };
}
const enrol = async (name: string) =>
  startMachine(scratch(), '--token', await admin(config, 'token', 'create', '--id', idOf(name)));

/** Through web's Envoy, or straight to api's in plaintext. */
function request(path: string, { host = '127.0.0.1', via = port, agent = false } = {}) {
  return new Promise((resolve) => {
    const call = get({ host, port: via, path, agent }, (response) =>
      response.resume().on('end', () => resolve({ status: response.statusCode, reused: call.reusedSocket })),
    ).on('error', ({ code }) => resolve({ status: code }));
  });
}
const statusOf = async (...args) => (await request(...args)).status;

async function status() {
  const { code, stdout } = await castellan(['access', 'status', '--json', '--config', config]);
  return { code, ...JSON.parse(stdout) };
}
const apiStatus = async () => (await status()).machines.find(({ workload }) => workload === 'shop/api');
const allCurrent = () =>
  waitFor(async () => (await status()).machines.map(({ state }) => state).join() === 'current,current');

/** Waits until both Envoys have what `change` leads to. */
async function applied(change: () => void) {
  const before = (await apiStatus()).version;
  change();
  await waitFor(async () => (await apiStatus()).version !== before);
  await allCurrent();
}

beforeAll(async () => {
  await Promise.all([envoyProgram(), once(app.listen(0, '127.0.0.1'), 'listening')]);
  [port, tcpPort] = [await freePort(), await freePort()];
  describeApi();
  publish(
    'web.yaml',
    machine('web', {
      address: '127.0.0.3',
      ports: [http(port)],
      calls: [
        ['api', http(port)],
        ['api', tcp(tcpPort)],
      ],
    }),
  );
  setMode('DISABLE');
  config = writeConfig({
    server: { listen: `127.0.0.1:${await freePort()}`, workers: 2 },
    access: { directories: [policy] },
    certificates: { maxTtl: '20s' },
    rotation: { minWait: '2s' },
  });
  ca = await startServer(config);
  [web, api] = [await enrol('web'), await enrol('api')];
  await allCurrent();
});
afterAll(async () => {
  app.close();
  await ca?.stop();
});

test('a change reaches an HTTP connection that is open', async () => {
  const direct = { host: API_ADDRESS, agent: new Agent({ keepAlive: true, maxSockets: 1 }) };
  expect(await request('/admin', direct)).toEqual({ status: 200, reused: false });
  denyPath('/admin');
  const replies = [];
  await waitFor(async () => replies.push(await request('/admin', direct)) && replies.at(-1).status !== 200);
  expect(replies.at(-1).status).toBe(403);
  expect(replies.filter(({ reused }) => !reused)).toEqual([]);
  direct.agent.destroy();
  await allCurrent();
});

test("an open TCP connection outlasts other changes, and is closed once its own port's policy changes", async () => {
  const kept = { via: tcpPort, agent: new Agent({ keepAlive: true, maxSockets: 1 }) };
  expect(await request('/', kept)).toEqual({ status: 200, reused: false });
  await applied(() => denyPath('/debug'));
  await sleep(DRAIN_SECONDS * 1000 + 500);
  expect(await request('/', kept)).toEqual({ status: 200, reused: true });

  await expect.poll(() => Object.keys(kept.agent.freeSockets)).toHaveLength(1);
  const [[socket]] = Object.values(kept.agent.freeSockets);
  await applied(() => publish('deny.yaml', deny(to({ ports: [String(tcpPort)] }))));
  expect(await statusOf('/', { via: tcpPort })).toBe('ECONNRESET');
  await expect.poll(() => socket.destroyed).toBe(true);
  await applied(() => denyPath('/admin'));
});

test('a port goes from plaintext through PERMISSIVE to STRICT and a root rotation, and no allowed request fails', async () => {
  const replies = [];
  let [running, plaintextAllowed] = [true, true];
  const traffic = (async () => {
    for (; running; await sleep(20)) {
      // Envoy keeps its HTTP connections, and makes a handshake for each TCP one.
      replies.push(await statusOf('/'), await statusOf('/', { via: tcpPort }));
      const direct = plaintextAllowed && (await statusOf('/', { host: API_ADDRESS }));
      if (plaintextAllowed) replies.push(direct);
    }
  })();
  try {
    await applied(() => setMode('PERMISSIVE'));
    plaintextAllowed = false;
    await applied(() => setMode('STRICT'));
    expect(await statusOf('/', { host: API_ADDRESS })).toBe('ECONNRESET');

    const oldRoot = web.roots();
    await admin(config, 'rotate', 'start');
    await waitFor(() => [web, api].every(({ roots }) => !roots().includes(oldRoot)), 180_000);
    const sent = replies.length;
    await waitFor(() => replies.length > sent + 20);
  } finally {
    running = false;
    await traffic;
  }
  expect(new Set(replies)).toEqual(new Set([200]));
  expect(replies.length).toBeGreaterThan(100);
});

test('a config that Envoy rejects shows in access status, until it is mended', async () => {
  const squatter = createServer().listen(0, API_ADDRESS);
  await once(squatter, 'listening');
  onTestFinished(() => void squatter.close());
  describeApi(tcp(squatter.address().port));
  await waitFor(async () => (await apiStatus()).state === 'rejected');
  const { code, stdout } = await castellan(['access', 'status', '--config', config]);
  expect(stdout).toMatch(/^shop\/api +rejected .*lds\.json: .*Address already in use/m);
  expect(code).toBe(3);
  expect(await statusOf('/')).toBe(200);

  describeApi();
  await allCurrent();
});

test('a broken directory leaves the last good config, across a restart of the CA too', async () => {
  const { version } = await apiStatus();
  writeFiles(policy, { 'broken.yaml': 'kind: Sidecar\nspec:\n  a: b: c\n' });
  await expect.poll(async () => (await status()).problems.join()).toContain('broken.yaml:3: ');
  await ca.stop();
  for (const name of ['broken.yaml', 'deny.yaml']) rmSync(join(policy, name));
  ca = await startServer(config);
  await allCurrent();
  expect(await status()).toMatchObject({
    code: 3,
    machines: [{ version }, {}],
    problems: [expect.stringContaining('deny.yaml:1: AuthorizationPolicy/shop/deny is no longer there')],
  });
  expect([await statusOf('/'), await statusOf('/admin')]).toEqual([200, 403]);
  denyPath('/admin');
  await expect.poll(async () => (await status()).code).toBe(0);
});

test('with the CA down, a restarted agent and Envoy enforce the last config', async () => {
  // Certificates must outlast the restart.
  await ca.stop();
  const settings = { server: { listen: ca.address }, access: { directories: [policy] } };
  const renewals = () => [web, api].map(({ agent }) => agent.events('renewed').length);
  const before = renewals();
  ca = await startServer(writeConfig(settings, join(config, '..')));
  await waitFor(() => renewals().every((count, index) => count > before[index]));

  await Promise.all([ca.stop(), api.agent.stop('SIGKILL'), api.envoy.stop('SIGKILL')]);
  api = await startMachine(api.directory);
  await expect.poll(() => statusOf('/')).toBe(200);
  expect(await statusOf('/admin')).toBe(403);
  expect(await statusOf('/', { host: API_ADDRESS })).toBe('ECONNRESET');
});

test('a machine that has never had a config runs an Envoy with no listener, until its policy is written', async () => {
  ca = await startServer(config);
  const { agent, directory } = await enrol('late');
  await agent.until(() => agent.output.stderr.includes('no WorkloadEntry has the identity'));
  const socket = join(directory, 'envoy/admin/envoy.sock');
  const page = async (path: string) => readBody(await send(`http://envoy${path}`, { socketPath: socket }), MIB);
  await waitFor(async () => (await page('/ready')) === 'LIVE\n');
  expect(await page('/listeners')).toBe('');

  publish('late.yaml', machine('late', { address: '127.0.0.4', ports: [http(port)], appPort: app.address().port }));
  await expect.poll(() => statusOf('/', { host: '127.0.0.4' })).toBe(200);
});

test('an agent says that a released CA does not distribute policy', async () => {
  const bin = await fromRelease('81852a1');
  const old = await startServer(writeConfig(), undefined, bin);
  const agent = launchAgent([
    '--server',
    old.address,
    '--token',
    await admin(old.config, 'token', 'create', '--id', idOf('web')),
    '--out',
    scratch(),
    '--envoy-dir',
    scratch(),
  ]);
  await agent.until(() => agent.output.stderr.includes('does not distribute access policy'));
  expect(agent.events('enrolled')).toHaveLength(1);
});
