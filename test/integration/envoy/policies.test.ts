import { createServer } from 'node:http';
import { createServer as createTcpServer } from 'node:net';
import { Server } from '@grpc/grpc-js';
import { expect, test } from 'vitest';
import { ingress, machine, serviceEntry } from '../../access/envoy/manifests.js';
import {
  allow,
  authorization,
  from,
  meshConfig,
  meshOf,
  object,
  STRICT,
  service,
  to,
  tokens,
  WEB,
  when,
} from '../../access/manifests.js';
import { startAgentCa } from '../../support/agent.js';
import { jwtKey, startIssuer } from '../../support/jwt-issuer.js';
import {
  agentOf,
  call,
  credentialsOf,
  dial,
  echoes,
  freePorts,
  httpApplication,
  idOf,
  serve,
  serveGrpc,
  startMachine,
  statusOf,
  tcpApplication,
} from './rig.js';

const DRY_RUN = { annotations: { 'istio.io/dry-run': 'true' } };

/** A machine with an HTTP and a TCP port, under the objects that `policy` gives for them. */
async function startApi(policy: (http: number, tcp: number) => unknown[]) {
  const ca = await startAgentCa();
  const [http, tcp] = await freePorts(2);
  const listeners = [ingress(http, 'HTTP', await httpApplication()), ingress(tcp, 'TCP', await tcpApplication())];
  const mesh = meshOf(machine('api', { ingress: listeners }), policy(http, tcp));
  const envoy = await startMachine(mesh, 'shop/api', await agentOf(ca, idOf('shop', 'api')));
  const get = (path: string, headers = {}) => statusOf({ port: http }, { path, headers });
  return { ca, envoy, http, tcp, get };
}

const authorizer = (kind: string, port: number, settings = {}) => [
  meshConfig({ extensionProviders: [{ name: 'gate', [kind]: { service: 'gate.internal', port: 80, ...settings } }] }),
  serviceEntry('gate', [[80, 'HTTP', port]], { workloadSelector: undefined, endpoints: [{ address: '127.0.0.1' }] }),
];
const custom = (...rules) => authorization('ask', { action: 'CUSTOM', provider: { name: 'gate' }, rules });

test('an HTTP authorizer is asked about matching requests alone, cannot overrule a DENY, and is needed', async () => {
  const asked: object[] = [];
  const gate = createServer(({ url, headers }, response) => {
    asked.push({ url, note: headers['x-note'] });
    response.writeHead(headers['x-pass'] ? 200 : 418, { 'x-user': 'alice' }).end();
  });
  const port = await serve(gate);
  const settings = {
    pathPrefix: '/check',
    includeRequestHeadersInCheck: ['x-pa*'],
    includeAdditionalHeadersInCheck: { 'x-note': '100% %REQ(:METHOD)%' },
    headersToUpstreamOnAllow: ['x-user'],
    statusOnError: '503',
  };
  const { get, http, tcp } = await startApi((http) => [
    authorizer('envoyExtAuthzHttp', port, settings),
    custom(to({ paths: ['/admin*'] })),
    authorization('deny', { action: 'DENY', rules: [to({ ports: [String(http)], paths: ['/admin/keys'] })] }),
  ]);
  const pass = { 'x-pass': 'yes' };
  expect([await get('/'), await echoes({ port: tcp }), asked]).toEqual([200, true, []]);
  expect(await get('/a/../admin')).toBe(418);
  expect(asked).toEqual([{ url: '/check/admin', note: '100% %REQ(:METHOD)%' }]);
  const { body } = await call({ port: http }, { path: '/admin', headers: { ...pass, 'x-user': 'root' } });
  expect(JSON.parse(body).headers['x-user']).toBe('alice');
  expect(await get('/admin/keys', pass)).toBe(403);
  gate.close().closeAllConnections();
  expect(await get('/admin', pass)).toBe(503);
});

test('a gRPC authorizer is asked about HTTP requests and TCP connections', async () => {
  const gate = new Server();
  let [approves, asked] = [true, 0];
  const same = (bytes: Buffer) => bytes;
  // A CheckResponse whose status has the code OK, or PERMISSION_DENIED.
  const check = (_, reply) => reply(null, Buffer.from(++asked && approves ? [0x0a, 0] : [0x0a, 2, 0x08, 7]));
  gate.register('/envoy.service.auth.v3.Authorization/Check', check, same, same, 'unary');
  const port = await serveGrpc(gate);
  const { get, tcp } = await startApi(() => [
    authorizer('envoyExtAuthzGrpc', port, { timeout: '1m' }),
    custom({ ...from({ ipBlocks: ['127.0.0.1'] }), ...to({ paths: ['/admin'] }) }),
  ]);
  expect([await get('/admin'), await echoes({ port: tcp }), asked]).toEqual([200, true, 2]);
  approves = false;
  expect([await get('/admin'), await echoes({ port: tcp }), asked]).toEqual([403, false, 4]);
  expect([await get('/'), await echoes({ port: tcp, localAddress: '127.0.0.9' }), asked]).toEqual([200, true, 4]);
});

test('audited, dry-run and denied calls are in the access log under the names of their policies', async () => {
  const onPath = (path: string) => ({ rules: [to({ paths: [path] })] });
  const { ca, envoy, get, http, tcp } = await startApi((http) => [
    authorization('watch-%REQ(x)%', { action: 'AUDIT', ...onPath('/audited') }),
    authorization('soon-watched', { action: 'AUDIT', ...onPath('/new') }, DRY_RUN),
    authorization('soon-denied', { action: 'DENY', ...onPath('/old') }, DRY_RUN),
    authorization('soon-asked', { action: 'CUSTOM', provider: { name: 'gate' }, ...onPath('/asked') }, DRY_RUN),
    authorization('soon-allowed', onPath('/new'), DRY_RUN),
    authorization('denied', { action: 'DENY', rules: [to({ ports: [String(http)], paths: ['/secret'] })] }),
  ]);
  const paths = ['/audited?access_token=x', '/old', '/asked', '/new', '/secret'];
  expect(await Promise.all(paths.map((path) => get(path)))).toEqual([200, 200, 200, 200, 403]);
  expect(await echoes({ port: tcp, credentials: await credentialsOf(ca, idOf('shop', 'web')) })).toBe(true);
  await expect.poll(() => envoy.log().length).toBe(6);
  const lines = Object.fromEntries(envoy.log().map((line) => [line.path ?? 'tcp', line]));
  const audit = 'ns[shop]-policy[watch-%REQ(x)%]-rule[0]';
  expect(lines).toMatchObject({
    '/audited': { audit, dry_run_deny: null, status: 200, to: `127.0.0.1:${http}` },
    '/old': { audit: null, dry_run_deny: 'ns[shop]-policy[soon-denied]-rule[0]', dry_run_allow_result: 'denied' },
    '/asked': { dry_run_deny: 'ns[shop]-policy[soon-asked]-rule[0]' },
    '/new': {
      audit: 'ns[shop]-policy[soon-watched]-rule[0]',
      dry_run_allow: 'ns[shop]-policy[soon-allowed]-rule[0]',
      dry_run_allow_result: 'allowed',
    },
    '/secret': { status: 403, details: 'rbac_access_denied_matched_policy[ns[shop]-policy[denied]-rule[0]]' },
    tcp: { audit: expect.stringContaining('watch'), identity: idOf('shop', 'web') },
  });
});

test('tokens are checked with keys that were fetched by discovery', async () => {
  const issuer = await startIssuer({ key: jwtKey('RS256') });
  const outputClaimToHeaders = [{ header: 'x-user', claim: 'sub' }];
  const { get, http } = await startApi(() => [
    tokens('login', { jwtRules: [{ issuer: issuer.origin, audiences: ['shop'], outputClaimToHeaders }] }),
    authorization('users', { rules: [from({ requestPrincipals: [`${issuer.origin}/*`] }), to({ paths: ['/open'] })] }),
  ]);
  issuer.stop();
  const alice = { sub: 'alice', aud: 'shop' };
  const bearer = (token: string) => ({ authorization: `Bearer ${token}` });
  const arriving = async (path: string, headers) =>
    JSON.parse((await call({ port: http }, { path, headers })).body).headers;
  const headers = await arriving('/', { ...bearer(issuer.token(alice)), 'x-user': 'root' });
  expect([headers['x-user'], headers.authorization]).toEqual(['alice', undefined]);
  expect(await arriving('/open', { 'x-user': 'root' })).not.toHaveProperty('x-user');
  expect(await get('/')).toBe(403);
  expect(await get('/open', bearer(issuer.token({ ...alice, aud: 'bank' })))).toBe(403);
  expect(await get('/open', bearer(issuer.token({ ...alice, exp: 1 })))).toBe(401);
  expect(await get('/open', bearer(jwtKey('RS256', issuer.key.kid).sign(issuer.claims(alice))))).toBe(401);
});

test("a policy's text is never a regex, and a wildcard covers bytes that are not text", async () => {
  const long = 'a'.repeat(63);
  const { ca, get, http } = await startApi(() => [
    authorization('allow', {
      rules: [
        to({ paths: ['/a.c/{*}', '/(x)+/{**}', '/\\Q/{*}', '/é/{*}'] }),
        from({ namespaces: ['sh.p', '(shop)'] }),
        from({ serviceAccounts: [`${long}/${long}`] }),
      ],
    }),
    authorization('deny', { action: 'DENY', rules: [when('request.headers[x-debug]', '*')] }),
  ]);
  expect(await Promise.all(['/a.c/1', '/abc/1', '/(x)+/1', '/x/1'].map((path) => get(path)))).toEqual([
    200, 403, 200, 403,
  ]);
  expect(await get('/a.c/1', { 'x-debug': '\xff' })).toBe(403);
  expect(await statusOf({ port: http, credentials: await credentialsOf(ca, idOf('shop', 'web')) })).toBe(403);
  expect(await statusOf({ port: http, credentials: await credentialsOf(ca, idOf(long, long)) })).toBe(200);
});

test('the old kinds are enforced', async () => {
  const rbac = (kind: string, name: string, spec) => object('rbac.istio.io/v1alpha1', kind, name, spec);
  const { ca, get, http } = await startApi((http) => [
    service('api', [{ name: 'http', port: http }]),
    object('authentication.istio.io/v1alpha1', 'MeshPolicy', 'default', { peers: [{ mtls: {} }] }),
    rbac('ClusterRbacConfig', 'default', { mode: 'ON' }),
    rbac('ServiceRole', 'reader', { rules: [{ services: ['api.shop.svc.cluster.local'], methods: ['GET'] }] }),
    rbac('ServiceRoleBinding', 'web', {
      subjects: [{ user: 'cluster.local/ns/shop/sa/web' }],
      roleRef: { kind: 'ServiceRole', name: 'reader' },
    }),
  ]);
  const as = async (account: string) => ({ port: http, credentials: await credentialsOf(ca, idOf('shop', account)) });
  const web = await as('web');
  const statuses = [get('/'), statusOf(web), statusOf(web, { method: 'POST' }), statusOf(await as('cron'))];
  expect(await Promise.all(statuses)).toEqual([0, 200, 403, 403]);
});

test("the mesh config's lowest version of TLS is enforced", async () => {
  const { ca, http } = await startApi(() => [meshConfig({ meshMTLS: { minProtocolVersion: 'TLSV1_3' } })]);
  const upTo = async (maxVersion) =>
    statusOf({ port: http, credentials: await credentialsOf(ca, idOf('shop', 'web'), { maxVersion }) });
  expect([await upTo('TLSv1.2'), await upTo('TLSv1.3')]).toEqual([0, 200]);
});

test('a server that speaks first greets a caller over mTLS, and hears nothing from one that is denied', async () => {
  const ca = await startAgentCa();
  const [port] = await freePorts(1);
  const heard: string[] = [];
  const greeter = createTcpServer((socket) => {
    socket.on('error', () => {}).write('220');
    socket.on('data', (data) => heard.push(String(data)) && socket.end());
  });
  const api = machine('api', { ingress: [ingress(port, 'TCP', await serve(greeter))] });
  await startMachine(meshOf(STRICT, api, allow(WEB)), 'shop/api', await agentOf(ca, idOf('shop', 'api')));
  for (const account of ['cron', 'web']) {
    const socket = dial({ port, credentials: await credentialsOf(ca, idOf('shop', account)) }, 'tcp');
    socket.on('error', () => {}).once('data', () => socket.write(account));
    await new Promise((closed) => socket.on('close', closed));
  }
  expect(heard).toEqual(['web']);
});
