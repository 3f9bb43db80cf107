import { randomInt } from 'node:crypto';
import { once } from 'node:events';
import { createServer as createHttpServer, request as httpRequest } from 'node:http';
import { type AddressInfo, connect, createServer, type Server, type Socket } from 'node:net';
import { join } from 'node:path';
import { connect as connectTls, createSecureContext, type SecureContext } from 'node:tls';
import { promisify } from 'node:util';
import { type Server as GrpcServer, ServerCredentials } from '@grpc/grpc-js';
import { onTestFinished } from 'vitest';
import { compileEnvoy } from '../../../src/admin/access/compile.js';
import { enroll } from '../../../src/agent/identity/enroll.js';
import { readIdentity, startTestAgent } from '../../support/agent.js';
import { jsonLines } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { envoyProgram } from '../../support/envoy.js';
import { launch } from '../../support/process.js';

export const idOf = (namespace: string, account: string) => `spiffe://cluster.local/ns/${namespace}/sa/${account}`;

/** Listens on loopback until the test ends, and gives the port. */
export async function serve(server: Server) {
  await once(server.listen(0, '127.0.0.1').unref(), 'listening');
  onTestFinished(() => void server.close());
  return (server.address() as AddressInfo).port;
}

// Below the range from which the kernel gives ports to clients, which could take one before Envoy has bound it.
let lastPort = randomInt(10_000, 30_000);

export async function freePorts(count: number) {
  const ports: number[] = [];
  while (ports.length < count) {
    const server = createServer().listen(++lastPort, '127.0.0.1');
    if (!(await once(server, 'listening').catch(() => false))) continue;
    ports.push(server.address().port);
    await once(server.close(), 'close');
  }
  return ports;
}

/** It answers with the request as it arrived. */
export const httpApplication = () =>
  serve(createHttpServer(({ url, headers }, response) => response.end(JSON.stringify({ url, headers }))));

/** It echoes. */
export const tcpApplication = () => serve(createServer((socket) => socket.on('error', () => {}).pipe(socket)));

export async function agentOf(ca, id: string, settings = {}) {
  const socket = join(scratch(), 'sds');
  const agent = await startTestAgent({ ...(await ca.enrolling(id)), sds: { socket }, ...settings });
  return { ...agent, socket, held: await agent.svid() };
}

/** A key and certificate, as Node's TLS takes them. */
export async function credentialsOf(ca, id: string, options = {}) {
  const directory = scratch();
  await enroll({ server: ca.address, token: await ca.token(id), directory });
  const { key, chain, roots } = readIdentity(directory);
  return createSecureContext({ key, cert: chain, ca: roots, ...options });
}

/** Runs until the test ends. It is ready once its workers have started, since the config has no admin port to ask. */
export async function runEnvoy(file: string) {
  const flags = ['--concurrency', '1', '--disable-hot-restart', '--reject-unknown-dynamic-fields'];
  const envoy = launch(await envoyProgram(), ['-c', file, ...flags, '--file-flush-interval-msec', '50']);
  onTestFinished(async () => void (await envoy.stop()));
  await envoy.until(() => envoy.output.stderr.includes('starting workers'));
  return { ...envoy, log: () => jsonLines(envoy.output.stdout) };
}

export async function startMachine(mesh, workload: string, { socket }) {
  return runEnvoy((await compileEnvoy(mesh, { workload, sdsSocket: socket, out: scratch() })).file);
}

export interface Dial {
  port: number;
  host?: string;
  localAddress?: string;
  /** With them, the connection is the mesh's mTLS. The server is not checked. */
  credentials?: SecureContext;
  servername?: string;
}

export function dial({ credentials, host = '127.0.0.1', ...options }: Dial, protocol: 'http' | 'tcp'): Socket {
  const ALPNProtocols = [protocol === 'http' ? 'istio-http/1.1' : 'istio'];
  const to = { host, ...options };
  return credentials
    ? connectTls({ ...to, secureContext: credentials, ALPNProtocols, rejectUnauthorized: false })
    : connect(to);
}

/** The path goes out as it is given. A status of 0 means that there was no answer. */
export function call(to: Dial, options = {}): Promise<{ status: number; body: string; headers?: object }> {
  return new Promise((resolve) => {
    const connection = 'agent' in options ? {} : { createConnection: () => dial(to, 'http') };
    httpRequest({ host: '127.0.0.1', port: to.port, ...connection, ...options }, async (response) => {
      const body = Buffer.concat(await response.toArray()).toString();
      resolve({ status: response.statusCode, body, headers: response.headers });
    })
      .on('error', ({ message }) => resolve({ status: 0, body: message }))
      .end();
  });
}

export const statusOf = async (to: Dial, options = {}) => (await call(to, options)).status;

/** Whether what is sent on a TCP connection comes back. */
export function echoes(to: Dial): Promise<boolean> {
  return new Promise((resolve) => {
    const socket = dial(to, 'tcp').on('error', () => {});
    socket.on('data', (data) => resolve(data.toString() === 'hello there') ?? socket.destroy());
    socket.on('close', () => resolve(false)).write('hello there');
  });
}

export function serveGrpc(server: GrpcServer): Promise<number> {
  onTestFinished(() => server.forceShutdown());
  return promisify(server.bindAsync.bind(server))('127.0.0.1:0', ServerCredentials.createInsecure());
}
