import { readdirSync } from 'node:fs';
import { get } from 'node:https';
import { connect } from 'node:net';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { parseAddress } from '../../../src/runtime/address.js';
import { startAgentCa } from '../../support/agent.js';
import { BIN, callerOf, jsonLines, WEB, writeConfig } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { freePort, launch } from '../../support/process.js';

const DESCRIPTORS = 200;
const LOWERED = /room for \d+ connections.*limits\.connections/;

const limited = (...args: string[]) =>
  launch('sh', ['-c', `ulimit -n ${DESCRIPTORS} && exec "$@"`, 'sh', process.execPath, BIN, ...args]);

/** Opens more silent connections than a process has descriptors, and waits until those over its limit are closed. */
async function fill(address: string, { processes = 1, localAddress = '127.0.0.1' } = {}) {
  const sockets = Array.from({ length: 2 * processes * DESCRIPTORS }, () =>
    connect({ ...parseAddress(address), localAddress }).on('error', () => {}),
  );
  onTestFinished(() => sockets.forEach((socket) => void socket.destroy()));
  await expect.poll(() => sockets.filter(({ closed }) => !closed).length).toBeLessThan(processes * DESCRIPTORS);
}

/** Over a new connection. */
const statusOf = async (address: string, path: string) =>
  (await fetch(`http://${address}${path}`, { headers: { connection: 'close' } })).status;

test.each([1, 2])('with %i workers, idle sockets on every port leave room for newcomers', async (workers) => {
  const endpoint = `127.0.0.1:${await freePort()}`;
  const config = writeConfig({ server: { workers }, federation: { endpoint: { listen: endpoint } } });
  const server = limited('serve', '--config', config);
  const log = () => jsonLines(server.output.stderr);
  const { address, http } = await server.until(() => log().find(({ msg }) => msg === 'serving'));

  await fill(address, { processes: workers, localAddress: '127.0.0.2' });
  await fill(endpoint, { processes: workers });
  await fill(http);
  for (const path of ['/healthz', '/readyz', '/metrics']) expect(await statusOf(http, path)).toBe(200);
  const ca = callerOf(address, http);
  expect((await ca.request()).id).toBe(WEB);
  const options = { ca: await ca.text('/bundle.pem'), agent: false };
  const bundle = new Promise((resolve, reject) =>
    get(`https://${endpoint}/`, options, (reply) => resolve(reply.resume().statusCode)).on('error', reject),
  );
  expect(await bundle).toBe(200);

  for (const pid of [server.child.pid, ...log().flatMap(({ pid }) => pid ?? [])])
    expect(readdirSync(`/proc/${pid}/fd`).length).toBeLessThan(DESCRIPTORS - 20);
  expect(log().filter(({ level }) => level !== 'info')).toMatchObject([{ msg: expect.stringMatching(LOWERED) }]);
});

test('check warns of a connection limit that the descriptors do not allow, and of no other', async () => {
  async function warnings(connections: number) {
    const { exited, output } = limited('check', '--json', '--config', writeConfig({ limits: { connections } }));
    expect(await exited).toBe(0);
    return JSON.parse(output.stdout).checks.filter(({ result }) => result !== 'ok');
  }
  expect(await warnings(DESCRIPTORS)).toEqual([
    { name: 'limits.connections', result: 'warning', detail: expect.stringMatching(LOWERED) },
  ]);
  expect(await warnings(50)).toEqual([]);
});

test("idle sockets on an agent's HTTP port leave room for a probe", async () => {
  const ca = await startAgentCa();
  const listen = `127.0.0.1:${await freePort()}`;
  const settings = JSON.stringify({ ...(await ca.enrolling()), http: { listen } });
  const agent = limited('agent', '--config', join(scratch({ settings }), 'settings'));
  await agent.until(async () => (await statusOf(listen, '/readyz')) === 200);
  await fill(listen);
  expect(await statusOf(listen, '/readyz')).toBe(200);
});
