import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { startServer, writeConfig } from '../support/castellan.js';
import { scratch } from '../support/directory.js';

test('processes that start at once end with one root and one key', async () => {
  const directory = scratch();
  const config = writeConfig({}, directory);
  const servers = await Promise.all([startServer(config), startServer(config), startServer(config)]);
  const roots = await servers[0].text('/bundle.pem');
  for (const server of servers) expect((await server.request({ token: 'web-token', roots })).roots[0].pem).toBe(roots);
  expect(readdirSync(join(directory, 'castellan-data', 'keys'))).toHaveLength(1);
  expect(await Promise.all(servers.map((server) => server.stop()))).toEqual([0, 0, 0]);
});
