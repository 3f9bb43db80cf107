import { existsSync, readFileSync, statSync } from 'node:fs';
import { join } from 'node:path';
import { afterEach, expect, test } from 'vitest';
import { accessStatus } from '../../../src/admin/access/status.js';
import { addRevocation } from '../../../src/admin/revocations.js';
import { checkAccess } from '../../../src/app/check-access.js';
import { EnvoyState } from '../../../src/generated/castellan/v1/access.js';
import { MINUTE } from '../../../src/runtime/time.js';
import { authorization, deny, networking, on, to, tokens, yamlOf } from '../../access/manifests.js';
import { configClientOf } from '../../distribution/client.js';
import { http, idOf, machine } from '../../distribution/manifests.js';
import { startAgentCa, startTestAgent } from '../../support/agent.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { movableClock, startEmbedded, stopEmbedded } from '../../support/embedded.js';
import { jwtKey, startIssuer } from '../../support/jwt-issuer.js';
import { waitFor } from '../../support/process.js';

afterEach(stopEmbedded);

const MACHINES = yamlOf(machine('web', { ports: [http(8001)] }), machine('api', { ports: [http(8002)] }));
const denyAll = (path: string) => yamlOf(authorization('all', { action: 'DENY', rules: [to({ paths: [path] })] }));

async function start(files = {}, settings = {}, clock = movableClock()) {
  const policy = scratch({ 'machines.yaml': MACHINES, ...files });
  const ca = await startAgentCa({ access: { directories: [policy] }, ...settings }, clock);
  const until = (probe) => waitFor(() => ca.server.tick().then(probe));
  const connect = (svid?, server = ca.server) => configClientOf(server, svid);
  async function enrol(name: string) {
    const svid = await ca.server.request({ token: await ca.token(idOf(name)) });
    const get = connect(svid);
    return { svid, get, first: await until(() => get()) };
  }
  const status = (workload: string) =>
    accessStatus(ca.core).then(({ machines }) => machines.find((each) => each.workload === workload));
  return { ca, policy, until, connect, enrol, status };
}

test("a machine gets its own config and no other's, and only with an SVID", async () => {
  const { enrol, connect } = await start();
  const web = await enrol('web');
  expect(web.first.config).toContain('8001');
  expect(web.first.config).not.toContain('8002');
  expect(await web.get({ workload: 'shop/api' })).toEqual({
    version: '',
    config: '',
    problem: `no WorkloadEntry named shop/api has the identity ${idOf('web')}`,
  });
  await expect(connect()()).rejects.toMatchObject({ reason: 'credential_missing' });
});

test('machines that share an identity must say which they are', async () => {
  const { enrol } = await start({ 'second.yaml': yamlOf(machine('web-2', { account: 'web', ports: [http(8003)] })) });
  const web = await enrol('web');
  expect(web.first).toMatchObject({ config: '', problem: expect.stringContaining('envoy.workload') });
  expect((await web.get({ workload: 'shop/web-2' })).config).toContain('8003');
});

test('a change answers waiting calls, but not that of a machine that was revoked meanwhile', async () => {
  const { ca, policy, enrol, until, status } = await start();
  const [web, api] = [await enrol('web'), await enrol('api')];
  const calls = [web, api].map(({ get, first }) => get({ version: first.version, wait: true }).catch((error) => error));
  await until(async () => (await status('shop/web')).version && (await status('shop/api')).version);
  await addRevocation(ca.core, { id: idOf('api') });
  await ca.server.tick();
  writeFiles(policy, { 'deny.yaml': denyAll('/secret') });
  expect((await calls[0]).config).toContain('/secret');
  expect(await calls[1]).toMatchObject({ reason: 'revoked' });
});

test('a waiting call does not hold up a drain', async () => {
  const { ca, policy, enrol, connect, status } = await start();
  const { svid, first } = await enrol('web');
  const settings = {
    dataDir: ca.core.config.dataDir,
    access: { directories: [policy] },
    server: { drainTimeout: '1h' },
  };
  const other = await startEmbedded(settings);
  const get = connect(svid, other);
  await waitFor(() => get());
  const waiting = get({ version: first.version, wait: true }).catch((error) => error);
  await waitFor(async () => (await other.tick().then(() => status('shop/web'))).version);
  await other.stop();
  expect((await waiting).message).toContain('this replica is stopping');
});

test("one machine's uncompilable policy holds back that machine alone", async () => {
  const { ca, policy, enrol, until, status } = await start();
  const [web, api] = [await enrol('web'), await enrol('api')];
  writeFiles(policy, { 'bad.yaml': yamlOf(deny(to({ ports: ['eighty'] }))), 'deny.yaml': denyAll('/secret') });
  await until(async () => (await web.get()).config.includes('/secret'));
  const problem = expect.stringMatching(/bad\.yaml:\d+/);
  expect(await api.get()).toEqual({ ...api.first, problem });
  expect(await api.get({ version: 'later' })).toEqual({ version: '', config: '', problem });
  await ca.server.tick();
  expect(await status('shop/api')).toMatchObject({ state: 'held', detail: problem });
  expect(await checkAccess(ca.core)).toMatchObject({ result: 'failed', detail: problem });
});

test('check counts the machines that compile, and warns of the others', async () => {
  const { ca, policy } = await start();
  expect(await checkAccess(ca.core)).toEqual({ name: 'access', result: 'ok', detail: '2 of 2 machines compile' });
  const filter = networking('EnvoyFilter', 'lua', { workloadSelector: { labels: { app: 'api' } } });
  writeFiles(policy, { 'filter.yaml': yamlOf(filter) });
  expect(await checkAccess(ca.core)).toMatchObject({
    result: 'warning',
    detail: expect.stringMatching(/^1 of 2 machines compile; shop\/api does not: .*filter\.yaml:\d+/),
  });
});

test('a policy for another trust domain is refused', async () => {
  const { ca } = await start({}, { trustDomain: 'example.org', verifiers: [] });
  expect((await checkAccess(ca.core)).detail).toContain('add a mesh.yaml that says "trustDomain: example.org"');
});

test('check fails if no verifier takes an SVID', async () => {
  const { ca } = await start({}, { verifiers: [{ type: 'join-token' }] });
  expect(await checkAccess(ca.core)).toMatchObject({
    result: 'failed',
    detail: expect.stringContaining('client-certificate'),
  });
});

test('a jwksUri that a verifier would refuse is refused, and its machine gets nothing', async () => {
  const { origin } = await startIssuer();
  const jwtRules = [{ issuer: origin, jwksUri: `${origin.replace('//', '//user:password@')}/keys` }];
  const { ca, enrol } = await start({ 'jwt.yaml': yamlOf(tokens('login', { ...on('api'), jwtRules })) });
  expect((await enrol('api')).first).toMatchObject({ config: '', problem: expect.stringMatching(/jwt\.yaml:\d+/) });
  expect((await enrol('web')).first.config).toContain('8001');
  expect((await checkAccess(ca.core)).detail).toMatch(
    /jwt\.yaml:\d+: cannot fetch the issuer's keys: .*user name or password/,
  );
});

test("an issuer's keys are refreshed, and kept through its outage and a restart", async () => {
  const issuer = await startIssuer();
  const rule = tokens('login', { ...on('api'), jwtRules: [{ issuer: issuer.origin }] });
  const clock = movableClock();
  clock.advance(-6 * MINUTE);
  const { ca, enrol, until } = await start({ 'jwt.yaml': yamlOf(rule) }, {}, clock);
  const api = await enrol('api');
  const has = (key) => until(async () => (await api.get()).config.includes(key.jwk.kid));
  await has(issuer.key);

  const next = jwtKey();
  issuer.keys.push(next);
  ca.clock.advance(6 * MINUTE);
  await has(next);

  issuer.keys.length = 0;
  await ca.restart();
  await has(next);
  await until(async () => (await accessStatus(ca.core)).problems.join().includes('the last good keys stay in use'));
});

test('status takes each machine from the replica that it called last', async () => {
  const { ca, policy, enrol, connect, status, until } = await start();
  const other = await startEmbedded(
    { dataDir: ca.core.config.dataDir, access: { directories: [policy] } },
    { clock: ca.clock },
  );
  const web = await enrol('web');
  const { version } = web.first;
  await web.get({ version, state: EnvoyState.ENVOY_STATE_ACCEPTED });
  await until(async () => (await status('shop/web')).state === 'current');

  const moved = connect(web.svid, other);
  await waitFor(() => moved({ version, state: EnvoyState.ENVOY_STATE_REJECTED, detail: 'why' }));
  await Promise.all([other.tick(), ca.server.tick()]);
  expect(await accessStatus(ca.core)).toMatchObject({
    servers: 2,
    machines: [
      { workload: 'shop/api', state: 'not-seen' },
      { workload: 'shop/web', state: 'rejected', version, latest: version, detail: 'why' },
    ],
  });
  ca.clock.advance(MINUTE);
  await Promise.all([other.tick(), ca.server.tick()]);
  expect((await status('shop/web')).state).toBe('silent');
});

test('an agent starts with a config that accepts nothing, and says so if the CA has no policy', async () => {
  const [ca, directory] = [await startAgentCa(), scratch()];
  const agent = await startTestAgent({ ...(await ca.enrolling()), envoy: { directory } });
  await agent.logged(/^Envoy has no config yet: .* does not distribute access policy/);
  expect(JSON.parse(readFileSync(join(directory, 'lds.json'), 'utf8')).resources).toEqual([]);
  expect(existsSync(join(directory, 'sds.sock'))).toBe(true);
});

test('an agent completes its files from the saved config, and leaves them if it cannot read that', async () => {
  const { ca } = await start();
  const directory = scratch();
  const sds = { socket: join(directory, 'sds'), group: process.getgid() };
  const settings = { ...(await ca.enrolling(idOf('web'))), envoy: { directory }, sds };
  const read = (name: string) => readFileSync(join(directory, name), 'utf8');
  const first = await startTestAgent(settings);
  await first.logged(/wrote Envoy's config/);
  await first.stop();
  await ca.server.stop();
  const listeners = read('lds.json');
  expect(JSON.parse(read('.config.json')).format).toBe(1);
  expect(['lds.json', 'admin'].map((name) => statSync(join(directory, name)).mode & 0o777)).toEqual([0o640, 0o770]);

  writeFiles(directory, { 'lds.json': '{}' });
  await (await startTestAgent(settings)).stop();
  expect(read('lds.json')).toBe(listeners);

  writeFiles(directory, { '.config.json': '{"format":2}' });
  await (await startTestAgent(settings)).logged(/it has format 2/);
  expect(read('lds.json')).toBe(listeners);
});
