import { inspect } from 'node:util';
import { afterEach, beforeAll, expect, test, vi } from 'vitest';
import { agentSettings } from '../../src/agent/settings.js';
import { parseProxy } from '../../src/client/proxy.js';
import { parseSettings } from '../../src/config/parse.js';
import { enroll } from '../../src/index.js';
import { startAgentCa, startTestAgent } from '../support/agent.js';
import { WEB } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { freePort } from '../support/process.js';
import { startProxy } from '../support/proxy.js';

let ca;
/** A closed port, which only the proxy maps to the CA. */
let far: string;
beforeAll(async () => {
  ca = await startAgentCa();
  far = `127.0.0.1:${await freePort()}`;
});
afterEach(() => void vi.unstubAllEnvs());

const failure = (options) => ca.server.request({ token: 'web-token', server: far, ...options }).catch((error) => error);

test('enroll fetches the pinned root and its certificate through a proxy that wants a password', async () => {
  const { address, asked } = await startProxy(ca.address, { credentials: 'me:p@ss/wörd' });
  const proxy = `http://me:p%40ss%2Fwörd@${address}/`;
  expect((await enroll({ server: far, proxy, token: await ca.token(), directory: scratch() })).id).toBe(WEB);
  expect(asked).toEqual([far, far]);
});

test('an agent takes its proxy from the variable that its settings name', async () => {
  vi.stubEnv('HTTPS_PROXY', (await startProxy(ca.address)).address);
  const agent = await startTestAgent({ ...(await ca.enrolling()), servers: [far], proxy: { env: 'HTTPS_PROXY' } });
  expect((await agent.svid()).id).toBe(WEB);
});

test("the CA's certificate must name the CA, and not the proxy", async () => {
  const { address: proxy, asked } = await startProxy(ca.address);
  const server = far.replace('127.0.0.1', '127.0.0.9');
  expect((await failure({ proxy, server })).message).toContain('its certificate is not for 127.0.0.9');
  expect(asked).toContain(server);
});

test('a failure names the proxy and the cause, and never the credentials', async () => {
  const strict = await startProxy(ca.address, { credentials: 'other:one' });
  const tiny = await startProxy(ca.address, { credentials: 'other:one', refusal: 401 });
  const cutOff = await startProxy(far, { credentials: 'someone:hunter2' });
  for (const [address, cause] of [
    [strict.address, 'the proxy answered 407; check the user and password'],
    [tiny.address, 'the proxy answered 401; check the user and password'],
    [cutOff.address, `the proxy answered 502; check that it allows CONNECT to ${far}`],
    [far, 'ECONNREFUSED'],
  ]) {
    const error = await failure({ proxy: `http://someone:hunter2@${address}` });
    expect(error.reason).toBe('unreachable');
    expect(error.message).toContain(`${far} cannot be reached through the proxy ${address}: `);
    expect(error.message).toContain(cause);
    expect(inspect(error)).not.toMatch(new RegExp(`someone|hunter2|${btoa('someone:hunter2')}`));
  }
});

test('a proxy that never answers keeps no connection once the call has ended', async () => {
  const { address: proxy, open } = await startProxy(ca.address, { silent: true });
  const stop = new AbortController();
  const failed = failure({ proxy, signal: stop.signal });
  await expect.poll(() => open.size).toBe(1);
  stop.abort();
  expect((await failed).reason).toBe('unreachable');
  await expect.poll(() => open.size).toBe(0);
});

test.each(['HTTPS_PROXY', 'https_proxy', 'http_proxy', 'ALL_PROXY', 'grpc_proxy'])(
  '$%s is not used, and the error says so without its value',
  async (name) => {
    const { address, asked } = await startProxy(ca.address);
    for (const other of Object.keys(process.env).filter((key) => /_proxy$/i.test(key))) vi.stubEnv(other, '');
    expect((await failure({})).message).not.toContain('proxy');
    vi.stubEnv(name, `http://someone:hunter2@${address}`);
    const { message } = await failure({});
    expect(message).toContain(`$${name} is not used: to go through a proxy, name it with --proxy`);
    expect([message.includes('hunter2'), asked]).toEqual([false, []]);
  },
);

test.each([
  ['proxy.test:3128', 'proxy.test:3128'],
  [' HTTP://Proxy.Test:3128/\r\n', 'proxy.test:3128'],
  ['http://proxy.test', 'proxy.test:80'],
  ['me:100%@[::1]:8080', '[::1]:8080'],
])('%j is the proxy at %s', (text, address) => {
  expect(parseProxy(text).address).toBe(address);
});

test.each([
  'https://me:hunter2@proxy.test:3128',
  'socks5://me:hunter2@proxy.test:1080',
  'http://me:hunter2@proxy.test:99999',
  'http://me:hunter2#@proxy.test:3128',
  'http://hunter2:12/34@proxy.test:3128',
  'http://hunter2:12?@proxy.test:3128',
])('%s is refused, and not quoted', (proxy) => {
  const read = () => parseSettings(agentSettings, { proxy }, 'the settings');
  expect(read).toThrow('the proxy must be http://[USER:PASSWORD@]HOST:PORT');
  expect(read).not.toThrow('hunter2');
});
