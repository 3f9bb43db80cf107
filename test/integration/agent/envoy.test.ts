import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import { beforeAll, expect, test } from 'vitest';
import { launchAgent } from '../../support/agent.js';
import { API, admin, startServer, WEB, writeConfig } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { envoyProgram, mutualTlsCluster, mutualTlsListener, plainListener, startEnvoy } from '../../support/envoy.js';
import { freePort, waitFor } from '../../support/process.js';

const OTHER = 'spiffe://cluster.local/ns/demo/sa/other';

let ca;
let agents;
let client;
let server;
let port;

async function agentFor(id: string) {
  const [out, token] = [scratch(), await admin(ca.config, 'token', 'create', '--id', id)];
  const socket = join(out, 'sds');
  const agent = launchAgent(['--server', ca.address, '--token', token, '--out', out, '--sds-socket', socket]);
  await agent.logged('enrolled');
  return { ...agent, socket, roots: () => readFileSync(join(out, 'root-cert.pem'), 'utf8') };
}

async function request(path: string) {
  const reply = await fetch(`http://127.0.0.1:${port}${path}`);
  return `${reply.status} ${await reply.text()}`;
}

beforeAll(async () => {
  await envoyProgram();
  ca = await startServer(writeConfig({ certificates: { maxTtl: '14s' }, rotation: { minWait: '2s' } }));
  agents = await Promise.all([agentFor(WEB), agentFor(API)]);
  const [open, strict] = [await freePort(), await freePort()];
  const listeners = [mutualTlsListener('open', open, WEB), mutualTlsListener('strict', strict, OTHER)];
  server = await startEnvoy(agents[1].socket, listeners);
  const clusters = [
    mutualTlsCluster('api', open, API),
    mutualTlsCluster('wrong-server', open, OTHER),
    mutualTlsCluster('wrong-client', strict, API),
  ];
  port = await freePort();
  client = await startEnvoy(agents[0].socket, [plainListener(port, clusters)], clusters);
});

test('two Envoys carry requests through renewals and a whole root rotation, and none fails', async () => {
  const oldRoot = await ca.text('/bundle.pem');
  const replies: string[] = [];
  let running = true;
  const traffic = (async () => {
    for (; running; await sleep(20)) replies.push(await request('/api').catch(String));
  })();
  const renewals = () => agents.map((agent) => agent.events('renewed').length);
  async function nextRenewal() {
    const before = renewals();
    await waitFor(() => renewals().every((count, index) => count > before[index]));
  }

  try {
    await nextRenewal();
    await admin(ca.config, 'rotate', 'start');
    await waitFor(() => agents.every((agent) => !agent.roots().includes(oldRoot)), 180_000);
    await nextRenewal();
  } finally {
    running = false;
    await traffic;
  }

  expect(new Set(replies)).toEqual(new Set(['200 hello']));
  expect(replies.length).toBeGreaterThan(50);
  expect(await client.stat('cluster.api.ssl.handshake')).toBe(replies.length);
  expect(await client.stat('cluster.api.ssl.session_reused')).toBe(0);
  for (const envoy of [client, server]) {
    expect(await envoy.stat('sds.default.update_success')).toBeGreaterThan(5);
    // The old root, both, and the new.
    expect(await envoy.stat('sds.ROOTCA.update_success')).toBeGreaterThanOrEqual(3);
  }
  expect(agents.map((agent) => agent.roots())).toEqual(Array(2).fill(await ca.text('/bundle.pem')));
});

test('each side refuses a peer with the wrong SPIFFE ID', async () => {
  expect(await request('/wrong-server')).toMatch(/^503/);
  expect(await client.stat('cluster.wrong-server.ssl.fail_verify_san')).toBe(1);
  expect(await request('/wrong-client')).toMatch(/^503/);
  expect(await server.stat('listener.strict.ssl.fail_verify_san')).toBe(1);
  expect(await request('/api')).toBe('200 hello');
});
