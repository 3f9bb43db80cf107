import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, expect, onTestFinished, test } from 'vitest';
import { startIdentities } from '../../src/agent/identities.js';
import { agentSettings } from '../../src/agent/settings.js';
import { parseSettings } from '../../src/config/parse.js';
import { explain } from '../../src/runtime/errors.js';
import { openWorkloadApi, readIdentity, startAgentCa } from '../support/agent.js';
import { API, WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { waitFor } from '../support/process.js';

let ca;
beforeAll(async () => {
  ca = await startAgentCa();
});

async function start(settings: object) {
  const log = [];
  const note = (fields, msg) => void log.push({ ...fields, msg });
  const all = { servers: [ca.address], http: { listen: '127.0.0.1:0' }, ...settings };
  const parsed = parseSettings(agentSettings, all, 'the settings');
  const agent = await startIdentities(parsed, { debug: note, info: note, warn: note, error: note });
  onTestFinished(agent.stop);
  const page = async (path: string) => (await fetch(`http://${agent.httpAddress}${path}`)).text();
  const logged = (identity: string, text: string) =>
    waitFor(() => log.find((line) => line.identity === identity && line.msg.includes(text)));
  return { ...agent, page, logged };
}

function identity(token: unknown) {
  const out = scratch();
  return { token, out, workloadApi: { socket: join(out, 'api') } };
}
const unknownToken = async () => (await ca.token()).replace(/^cjt1\.\w+/, `cjt1.${'0'.repeat(16)}`);

test('each identity has its own directory and socket, and may override what they share', async () => {
  const [web, api] = [identity(await ca.token(WEB)), { ...identity(await ca.token(API)), keyType: 'P-256' }];
  const agent = await start({ keyType: 'P-384', identities: { web, api } });
  await Promise.all([agent.logged('web', 'enrolled'), agent.logged('api', 'enrolled')]);
  for (const [{ out, workloadApi }, id, curve] of [
    [web, WEB, 'secp384r1'],
    [api, API, 'prime256v1'],
  ] as const) {
    expect(readIdentity(out).leaf.publicKey.asymmetricKeyDetails.namedCurve).toBe(curve);
    expect((await openWorkloadApi(workloadApi.socket).message(0)).svids).toMatchObject([{ spiffeId: id }]);
  }
  expect(await agent.page('/readyz')).toBe('ok\n');
  expect(await agent.page('/identities/api/debug/sds/workload')).toContain(readIdentity(api.out).chain.split('\n')[2]);
});

test('an identity that is refused leaves the other running, and enrols once its token is replaced', async () => {
  const file = join(scratch({ token: await unknownToken() }), 'token');
  const agent = await start({ identities: { web: identity(await ca.token()), api: identity({ file }) } });
  await Promise.all([agent.logged('web', 'enrolled'), agent.logged('api', 'token_unknown')]);
  expect(await agent.page('/readyz')).toBe('api: default has no certificate yet\n');
  expect(await agent.page('/identities/web/readyz')).toBe('ok\n');
  expect(await agent.page('/metrics')).toContain('ready{identity="web"} 1\ncastellan_agent_ready{identity="api"} 0\n');
  expect(await Promise.race([agent.refused, 'running'])).toBe('running');

  writeFileSync(file, await ca.token(API));
  agent.reread();
  await agent.logged('api', 'enrolled');
});

test('it gives up once every identity is refused', async () => {
  const agent = await start({ identities: { a: identity(await unknownToken()), b: identity(await unknownToken()) } });
  expect(explain(await agent.refused)).toMatch(/token_unknown.*; .*token_unknown/);
});

test('settings that would mix identities up are refused', async () => {
  const one = identity('token');
  await expect(start({ token: 'token', identities: { one } })).rejects.toThrow('identities cannot share token');
  await expect(start({ identities: { one, two: { ...one, out: scratch() } } })).rejects.toThrow(
    `identities one and two both use ${one.workloadApi.socket}`,
  );
  await expect(start({ identities: { one: { token: 'token' } } })).rejects.toThrow(
    'identities.one: give it a directory',
  );
  await expect(start({ identities: {} })).rejects.toThrow('must name at least one');
  await expect(start({ identities: { 'a/b': one } })).rejects.toThrow('letters, digits');
});
