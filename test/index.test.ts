import { createPublicKey, generateKeyPairSync, sign } from 'node:crypto';
import { readdirSync } from 'node:fs';
import { join } from 'node:path';
import { expect, onTestFinished, test, vi } from 'vitest';
import { createClient, parseSpiffeId, Refusal, requestSvid, startCa } from '../src/index.js';
import { API, testSettings, WEB, writeConfig } from './support/castellan.js';
import { scratch } from './support/directory.js';
import { opensslVerify } from './support/openssl.js';

const newKey = () => generateKeyPairSync('ec', { namedCurve: 'P-256' }).privateKey;
const quiet = () => ({ log: { level: 'silent' }, audit: { file: join(scratch(), 'audit.log') } });

async function start(options, settings = {}) {
  const ca = await startCa({ config: testSettings({ dataDir: scratch(), ...quiet(), ...settings }), ...options });
  const client = createClient({ server: ca.address, roots: ca.roots() });
  onTestFinished(() => Promise.all([client.close(), ca.stop()]));
  return { ...ca, request: (call) => requestSvid(client, newKey(), call) };
}

/** Like a KMS, it gives out no private key. */
function ownKeyStore() {
  const keys = new Map();
  const store = {
    type: 'own',
    sign: vi.fn((data, key) => sign('sha256', data, key)),
    async create(name) {
      if (!keys.has(name)) keys.set(name, newKey());
      return name;
    },
    open: async (name) => ({
      publicKey: createPublicKey(keys.get(name)),
      sign: async (data) => store.sign(data, keys.get(name)),
    }),
    destroy: async (name) => void keys.delete(name),
    close: vi.fn(),
  };
  return store;
}

test("one's own verifier sees headers, is asked first, and can refuse or let a caller act for another", async () => {
  async function verify({ header }) {
    if (header('x-job') === undefined) return undefined;
    if (header('x-job') !== 'nightly') throw new Refusal('unauthenticated', 'job_unknown', 'no such job');
    async function mayActFor(id) {
      if (id !== API) throw new Refusal('denied', 'not_my_job', 'only the API');
    }
    return { id: parseSpiffeId('spiffe://cluster.local/job'), principal: 'nightly', attributes: {}, mayActFor };
  }
  const { request } = await start({ verifiers: [{ type: 'job', verify }] });
  const headers = { 'x-job': 'nightly' };
  expect((await request({ headers, token: 'web-token' })).id).toBe('spiffe://cluster.local/job');
  expect((await request({ token: 'web-token' })).id).toBe(WEB);
  expect((await request({ headers, impersonate: API })).id).toBe(API);
  await expect(request({ headers, impersonate: WEB })).rejects.toMatchObject({ kind: 'denied', reason: 'not_my_job' });
  await expect(request({ headers: { 'x-job': 'other' } })).rejects.toMatchObject({
    name: 'Refusal',
    reason: 'job_unknown',
  });
});

test("one's own key store holds the root across a restart, and is not called for each leaf", async () => {
  const [keystore, dataDir] = [ownKeyStore(), scratch()];
  const first = await start({ keystore }, { dataDir });
  await first.stop();
  expect(keystore.close).toHaveBeenCalledOnce();

  const { request } = await start({ keystore }, { dataDir });
  keystore.sign.mockClear();
  const { chain } = await request({ token: 'web-token' });
  expect(opensslVerify(chain.map(({ pem }) => pem).join(''), first.roots())).toBe('OK');
  expect(keystore.sign).not.toHaveBeenCalled();
  expect(readdirSync(dataDir)).not.toContain('keys');
});

test('while that key store signs wrongly, no leaf leaves and the CA is unready', async () => {
  const keystore = ownKeyStore();
  const { request, httpAddress } = await start({ keystore }, { authority: { signing: 'direct' } });
  const readiness = async () => (await fetch(`http://${httpAddress}/readyz`)).status;
  keystore.sign.mockImplementation((data) => sign('sha256', data, newKey()));
  await expect(request({ token: 'web-token' })).rejects.toMatchObject({ reason: 'signer_unavailable' });
  expect(await readiness()).toBe(503);
  keystore.sign.mockReset();
  await expect.poll(readiness).toBe(200);
  expect((await request({ token: 'web-token' })).id).toBe(WEB);
});

test('the configuration may be a file, and bad settings are refused', async () => {
  const { request } = await start({ config: writeConfig(quiet()) });
  expect((await request({ token: 'api-token' })).id).toBe(API);
  await expect(start({}, { datadir: 'x' })).rejects.toThrow('did you mean dataDir?');
});

test('the client refuses a server of another name, and reports one that is down', async () => {
  const ca = await start({});
  const stopped = await start({});
  await stopped.stop();
  for (const settings of [{ server: ca.address, serverName: 'other.example' }, { server: stopped.address }]) {
    const client = createClient({ ...settings, roots: ca.roots() });
    await expect(requestSvid(client, newKey(), { token: 'web-token' })).rejects.toMatchObject({
      kind: 'unavailable',
      reason: 'unreachable',
    });
    client.close();
  }
});
