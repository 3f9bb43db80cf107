import { writeFileSync } from 'node:fs';
import { expect, test } from 'vitest';
import { enroll } from '../../../src/agent/identity/enroll.js';
import { admin, castellan, startServer, WEB, writeConfig } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';

test.each([1, 2])('with %i workers, each takes a new policy, and keeps it when the file goes bad', async (workers) => {
  const directory = scratch();
  const write = (commonName: string) =>
    writeConfig({ server: { workers }, policy: [{ id: WEB, commonName }] }, directory);
  const server = await startServer(write('first'));
  const logged = (text: string) => server.log().filter(({ msg }) => msg.includes(text));
  /** Each request has a connection of its own, which any worker may accept. */
  async function names() {
    const found = new Set();
    for (let request = 0; request < 4 * workers; request++) found.add((await server.request()).chain[0].name);
    return [...found].join();
  }
  expect(await names()).toBe('CN=first');

  write('second');
  await server.until(async () => (await names()) === 'CN=second');

  writeFileSync(server.config, 'policy: [');
  await server.until(() => server.metric('castellan_problem{topic="config"}'));
  if (workers > 1) {
    for (const { pid } of logged('a worker is ready')) process.kill(pid, 'SIGKILL');
    await server.until(() => logged('a worker is ready')[2 * workers - 1]);
  }
  expect(await names()).toBe('CN=second');

  write('third');
  server.child.kill('SIGHUP');
  await server.until(async () => (await names()) === 'CN=third');
  await server.until(async () => !(await server.metric('castellan_problem{topic="config"}')));
  expect(await server.stop()).toBe(0);
});

test("a role is given and taken away without a restart, and an enroller's token meets the new policy", async () => {
  const [directory, identity] = [scratch(), scratch()];
  const server = await startServer(writeConfig({}, directory));
  const token = await admin(server.config, 'token', 'create', '--id', WEB);
  await enroll({ server: server.address, token, directory: identity });
  const [id, within] = ['spiffe://cluster.local/vm/db', ['spiffe://cluster.local/vm/*']];
  const create = (...flags: string[]) =>
    castellan(['token', 'create', '--server', server.address, '--identity', identity, '--id', id, ...flags]);
  const reloads = (count: number) =>
    server.until(() => server.log().filter(({ msg }) => msg.startsWith('reloaded')).length === count);

  const policy = [{ id, ipAddresses: ['{ip}'] }];
  writeConfig({ policy, admin: { roles: [{ id: WEB, role: 'enroller', within }] } }, directory);
  await reloads(1);
  expect((await create()).stderr).toContain('needs ip');
  const made = await create('--attribute', 'ip=10.0.0.7');
  expect((await server.request({ token: made.stdout.trim() })).chain[0].hosts).toEqual(['10.0.0.7']);

  writeConfig({ policy, admin: { roles: [{ id: WEB, role: 'viewer' }] } }, directory);
  await reloads(2);
  expect((await create('--attribute', 'ip=10.0.0.7')).stderr).toContain('needs the role enroller');
});
