import { renameSync, writeFileSync } from 'node:fs';
import { Agent } from 'node:http';
import { join } from 'node:path';
import { expect, onTestFinished, test } from 'vitest';
import { watchedFiles, watchingBootstrap } from '../../../src/access/envoy/bootstrap.js';
import { compileWorkload } from '../../../src/access/envoy/compile.js';
import { EMPTY_CONFIG } from '../../../src/access/envoy/config.js';
import { machineNamed } from '../../../src/access/envoy/machines.js';
import { ingress, machine } from '../../access/envoy/manifests.js';
import { allow, deny, from, ISSUER, meshOf, mode, to, verifyTokens } from '../../access/manifests.js';
import { startAgentCa } from '../../support/agent.js';
import { scratch } from '../../support/directory.js';
import { jwtKey } from '../../support/jwt-issuer.js';
import { agentOf, credentialsOf, dial, freePorts, httpApplication, idOf, runEnvoy, statusOf } from './rig.js';

test('new rules, keys and modes in the watched files reach connections that are open', async () => {
  const ca = await startAgentCa();
  const [port] = await freePorts(1);
  const api = machine('api', { ingress: [ingress(port, 'HTTP', await httpApplication())] });
  const directory = scratch();
  function write(config) {
    for (const [name, text] of watchedFiles(config, directory)) {
      writeFileSync(join(directory, 'draft'), text);
      renameSync(join(directory, 'draft'), join(directory, name));
    }
  }
  function apply(...objects) {
    const mesh = meshOf(api, objects);
    write(compileWorkload(mesh, machineNamed(mesh, 'shop/api')));
  }
  let connections = 0;
  function keptOpen(credentials?) {
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    agent.createConnection = () => ++connections && dial({ port, credentials }, 'http');
    onTestFinished(() => agent.destroy());
    return (headers = {}) => statusOf({ port }, { agent, headers });
  }
  const { socket } = await agentOf(ca, idOf('shop', 'api'));
  write(EMPTY_CONFIG);
  const file = join(directory, 'envoy.json');
  writeFileSync(file, JSON.stringify(watchingBootstrap({ node: 'api', sdsSocket: socket, directory })));
  const envoy = await runEnvoy(file);
  expect(await statusOf({ port })).toBe(0);

  apply(mode('DISABLE'));
  await expect.poll(() => statusOf({ port })).toBe(200);
  const credentials = await credentialsOf(ca, idOf('shop', 'web'));
  const [plain, idle, mutual] = [keptOpen(), keptOpen(), keptOpen(credentials)];
  expect([await plain(), await idle()]).toEqual([200, 200]);
  apply(mode('PERMISSIVE'));
  await expect.poll(() => statusOf({ port, credentials })).toBe(200);
  expect([await plain(), await mutual()]).toEqual([200, 200]);
  apply(deny(to({ methods: ['GET'] })));
  await expect.poll(plain).toBe(403);

  const keys = [jwtKey(), jwtKey()];
  const bearers = keys.map((key) => ({ authorization: `Bearer ${key.sign({ iss: ISSUER, sub: 'alice' })}` }));
  const trusting = ({ jwk }) => [
    verifyTokens({ jwks: JSON.stringify(jwk) }),
    allow(from({ requestPrincipals: ['*'] })),
  ];
  apply(trusting(keys[0]));
  await expect.poll(() => mutual(bearers[0])).toBe(200);
  apply(trusting(keys[1]));
  await expect.poll(() => mutual(bearers[0])).toBe(401);
  expect([await mutual(bearers[1]), await mutual()]).toEqual([200, 403]);

  apply(mode('STRICT'));
  await expect.poll(() => statusOf({ port })).toBe(0);
  expect([await idle(), await mutual()]).toEqual([403, 200]);
  write(EMPTY_CONFIG);
  await expect.poll(() => statusOf({ port, credentials })).toBe(0);
  expect(await mutual()).toBe(403);
  expect(connections).toBe(3);
  expect(envoy.output.stderr).not.toMatch(/rejected|deprecated/i);
});
