import { execFile } from 'node:child_process';
import { readFileSync } from 'node:fs';
import { createServer as createHttpServer } from 'node:http';
import { createServer } from 'node:https';
import { join } from 'node:path';
import { promisify } from 'node:util';
import { credentials, makeClientConstructor, Server, status } from '@grpc/grpc-js';
import { HealthImplementation, service as healthService } from 'grpc-health-check';
import { expect, onTestFinished, test } from 'vitest';
import { explainCall } from '../../../src/access/explain.js';
import { compileEnvoy } from '../../../src/admin/access/compile.js';
import { egress, ingress, machine, serviceEntry } from '../../access/envoy/manifests.js';
import {
  authorization,
  destinationRule,
  from,
  meshOf,
  mode,
  on,
  peer,
  principal,
  STRICT,
  to,
  yamlOf,
} from '../../access/manifests.js';
import { startAgentCa } from '../../support/agent.js';
import { castellan } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { envoyProgram } from '../../support/envoy.js';
import { fileOf } from '../../support/federation.js';
import { makeCa } from '../../support/openssl.js';
import {
  agentOf,
  call,
  credentialsOf,
  echoes,
  freePorts,
  httpApplication,
  idOf,
  runEnvoy,
  serve,
  serveGrpc,
  startMachine,
  statusOf,
  tcpApplication,
} from './rig.js';

test('the frontend may call the backend, which may call the datastore, which only infra-team may run', async () => {
  const ca = await startAgentCa();
  const [backend, store, storeTcp] = await freePorts(3);
  const [http, tcp] = [await httpApplication(), await tcpApplication()];
  // Each machine has a loopback address of its own, and its application another.
  const calling = (bind: string) => [
    egress(store, 'datastore.internal', 'HTTP', { bind }),
    egress(storeTcp, 'datastore.internal', 'TCP', { bind }),
  ];
  const storeListeners = { ingress: [ingress(store, 'HTTP', http), ingress(storeTcp, 'TCP', tcp)] };
  const objects = [
    STRICT,
    authorization('istio-system/allow-nothing'),
    machine(
      'photo-frontend',
      { egress: [egress(backend, 'photo-backend.internal'), ...calling('127.0.0.1')] },
      { spiffeId: 'spiffe://cluster.local/vm/web-1' },
    ),
    machine(
      'photo-backend',
      { ingress: [ingress(backend, 'HTTP', http)], egress: calling('127.0.0.12') },
      { address: '127.0.0.2' },
    ),
    machine('datastore', storeListeners, { address: '127.0.0.3', serviceAccount: 'infra-team' }),
    serviceEntry('photo-backend', [[backend, 'HTTP']]),
    serviceEntry('datastore', [
      [store, 'HTTP'],
      [storeTcp, 'TCP'],
    ]),
    authorization('backend', { ...on('photo-backend'), rules: [from({ principals: ['cluster.local/vm/web-1'] })] }),
    authorization('datastore', { ...on('datastore'), rules: [from({ principals: [principal('photo-backend')] })] }),
  ];
  const [mesh, input] = [meshOf(objects), fileOf(yamlOf(objects))];
  const out = join(scratch(), 'envoy');
  const { socket } = await agentOf(ca, 'spiffe://cluster.local/vm/web-1');
  const compiled = await castellan([
    'access',
    'compile',
    input,
    '--workload',
    'shop/photo-frontend',
    '--sds-socket',
    socket,
    '--out',
    out,
  ]);
  expect(compiled).toMatchObject({ code: 0, stdout: expect.stringContaining(`outbound 127.0.0.1:${backend}`) });
  expect(JSON.parse(readFileSync(join(out, 'envoy.json'), 'utf8')).admin).toBeUndefined();
  const [, , datastore] = await Promise.all([
    runEnvoy(join(out, 'envoy.json')),
    startMachine(mesh, 'shop/photo-backend', await agentOf(ca, idOf('shop', 'photo-backend'))),
    startMachine(mesh, 'shop/datastore', await agentOf(ca, idOf('shop', 'infra-team'))),
  ]);

  const { body } = await call({ port: backend }, { headers: { 'x-forwarded-client-cert': 'URI=spiffe://forged' } });
  expect(JSON.parse(body).headers['x-forwarded-client-cert']).toMatch(
    /^By=[^,]*;URI=spiffe:\/\/cluster.local\/vm\/web-1$/,
  );
  expect(await statusOf({ host: '127.0.0.12', port: store })).toBe(200);
  expect(await echoes({ host: '127.0.0.12', port: storeTcp })).toBe(true);
  expect(await statusOf({ port: store })).toBe(403);
  expect(await echoes({ port: storeTcp })).toBe(false);
  expect(await statusOf({ host: '127.0.0.3', port: store })).toBe(0);
  const verdict = (from: string, to: string) => explainCall(mesh, { from: `shop/${from}`, to }).verdict;
  expect(verdict('photo-frontend', `photo-backend.internal:${backend}`)).toBe('allow');
  expect(verdict('photo-backend', `datastore.internal:${store}`)).toBe('allow');
  expect(verdict('photo-frontend', `datastore.internal:${store}`)).toBe('deny');

  await datastore.stop();
  const takeover = meshOf(machine('impostor', storeListeners, { address: '127.0.0.3', serviceAccount: 'test-team' }));
  await startMachine(takeover, 'shop/impostor', await agentOf(ca, idOf('shop', 'test-team')));
  const unchecking = { host: '127.0.0.3', port: store, credentials: await credentialsOf(ca, idOf('shop', 'any')) };
  expect(await statusOf(unchecking)).toBe(200);
  expect(await call({ host: '127.0.0.12', port: store })).toMatchObject({ status: 503 });
  expect(await echoes({ host: '127.0.0.12', port: storeTcp })).toBe(false);
});

test('gRPC goes through both proxies, and its methods are paths', async () => {
  const ca = await startAgentCa();
  const [port] = await freePorts(1);
  const server = new Server();
  new HealthImplementation({ '': 'SERVING' }).addToServer(server);
  const listeners = {
    ingress: [ingress(port, 'GRPC', await serveGrpc(server))],
    egress: [egress(port, 'api.internal', 'GRPC')],
  };
  const mesh = meshOf(
    STRICT,
    machine('api', listeners, { address: '127.0.0.2' }),
    serviceEntry('api', [[port, 'GRPC']]),
    authorization('check', {
      rules: [{ ...from({ namespaces: ['shop'] }), ...to({ paths: ['/grpc.health.v1.Health/Check'] }) }],
    }),
  );
  await startMachine(mesh, 'shop/api', await agentOf(ca, idOf('shop', 'api')));
  const client = new (makeClientConstructor(healthService, 'Health'))(
    `127.0.0.1:${port}`,
    credentials.createInsecure(),
  );
  onTestFinished(() => client.close());
  const ask = (method: string) =>
    new Promise((resolve) => client[method]({ service: '' }, (error, reply) => resolve(error?.code ?? reply)));
  expect(await ask('Check')).toEqual({ status: 'SERVING' });
  expect(await ask('List')).toBe(status.PERMISSION_DENIED);
});

test('each service on a shared port gets what auto mTLS or its DestinationRule says', async () => {
  const ca = await startAgentCa();
  const [port, meshed, disabled] = await freePorts(3);
  const application = await httpApplication();
  const root = makeCa();
  const leaf = (usage: string) =>
    makeCa({ extensions: ['subjectAltName=DNS:site.example', `extendedKeyUsage=${usage}`] }, root);
  const [site, own] = [leaf('serverAuth'), leaf('clientAuth')];
  const tls = { key: site.key, cert: site.cert, ca: root.cert, requestCert: true, rejectUnauthorized: false };
  const external = await serve(createServer(tls, ({ socket }, response) => response.end(`tls ${socket.authorized}`)));
  const [caCertificates, clientCertificate, privateKey] = [root.cert, own.cert, own.key].map(fileOf);
  const toSelf = (name: string, target: number) =>
    serviceEntry(name, [[port, 'HTTP', target]], { workloadSelector: { labels: { app: 'api' } } });
  const toAddress = (name: string, target: number) =>
    serviceEntry(name, [[port, 'HTTP', target]], {
      workloadSelector: undefined,
      endpoints: [{ address: '127.0.0.1' }],
    });
  const rule = (name: string, tls) => destinationRule(name, { host: `${name}.internal`, trafficPolicy: { tls } });
  const ordinary = { mode: 'SIMPLE', caCertificates, sni: 'site.example' };
  const mesh = meshOf(
    machine('api', {
      ingress: [meshed, disabled].map((each) => ingress(each, 'HTTP', application)),
      egress: [egress(port, '*.internal')],
    }),
    peer('api', { ...on('api'), portLevelMtls: { [disabled]: { mode: 'DISABLE' } } }),
    [toSelf('auto', meshed), toSelf('port-disabled', disabled), toAddress('unmeshed', application)],
    [toSelf('disable', meshed), rule('disable', { mode: 'DISABLE' })],
    [toSelf('forced', disabled), rule('forced', { mode: 'ISTIO_MUTUAL' })],
    [toSelf('renamed', meshed), rule('renamed', { mode: 'ISTIO_MUTUAL', subjectAltNames: [idOf('shop', 'other')] })],
    [toAddress('simple', external), rule('simple', ordinary)],
    [toAddress('misnamed', external), rule('misnamed', { ...ordinary, subjectAltNames: ['other.example'] })],
    [toAddress('untrusted', external), rule('untrusted', { ...ordinary, caCertificates: fileOf(makeCa().cert) })],
    [toAddress('mutual', external), rule('mutual', { ...ordinary, mode: 'MUTUAL', clientCertificate, privateKey })],
  );
  await startMachine(mesh, 'shop/api', await agentOf(ca, idOf('shop', 'api')));
  async function sent(name: string) {
    const { status, body } = await call({ port }, { headers: { host: `${name}.internal` } });
    if (status !== 200 || body.startsWith('tls')) return status === 200 ? body : status;
    return JSON.parse(body).headers['x-forwarded-client-cert'] ? 'mtls' : 'plaintext';
  }
  const expected = {
    ...{
      auto: 'mtls',
      'port-disabled': 'plaintext',
      unmeshed: 'plaintext',
      disable: 'plaintext',
      forced: 503,
      renamed: 503,
    },
    ...{ simple: 'tls false', mutual: 'tls true', misnamed: 503, untrusted: 503, unknown: 404 },
  };
  expect(
    Object.fromEntries(await Promise.all(Object.keys(expected).map(async (name) => [name, await sent(name)]))),
  ).toEqual(expected);
  for (const name of ['auto', 'port-disabled', 'disable', 'forced', 'renamed']) {
    const { verdict, mtls } = explainCall(mesh, { from: 'shop/api', to: `${name}.internal:${port}` });
    expect({ allow: mtls ? 'mtls' : 'plaintext', fails: 503 }[verdict], name).toBe(expected[name]);
  }
});

test('an application may be on a Unix socket', async () => {
  const [port] = await freePorts(1);
  const path = join(scratch(), 'app');
  const application = createHttpServer((_, response) => response.end('hello')).listen(path);
  onTestFinished(() => void application.close());
  const api = machine('api', { ingress: [ingress(port, 'HTTP', 0, { defaultEndpoint: `unix://${path}` })] });
  await startMachine(meshOf(mode('DISABLE'), api), 'shop/api', { socket: '/unused' });
  expect(await call({ port })).toMatchObject({ status: 200, body: 'hello' });
});

// Running it would ask a name server.
test('Envoy validates a service that is found through DNS', async () => {
  const mesh = meshOf(
    machine('web', { egress: [egress(8080, 'api.internal')] }),
    serviceEntry('api', [[8080, 'HTTP']], { resolution: 'DNS', workloadSelector: undefined }),
  );
  const { file } = await compileEnvoy(mesh, { workload: 'shop/web', sdsSocket: '/unused', out: scratch() });
  expect(readFileSync(file, 'utf8')).toContain('STRICT_DNS');
  const { stdout, stderr } = await promisify(execFile)(await envoyProgram(), ['--mode', 'validate', '-c', file]);
  expect(stdout).toContain('OK');
  expect(stderr).not.toMatch(/deprecated/i);
});
