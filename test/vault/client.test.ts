import { join } from 'node:path';
import { expect, it, onTestFinished } from 'vitest';
import { vaultTransitKeyStore } from '../../keystores/vault-transit.js';
import { explain } from '../../src/runtime/errors.js';
import { openVault } from '../../src/vault/client.js';
import { vaultSettings } from '../../src/vault/settings.js';
import { skipPauses } from '../support/builtins.js';
import { scratch } from '../support/directory.js';
import { testContext } from '../support/embedded.js';
import { makeCa } from '../support/openssl.js';
import { type Answer, startStandIn } from '../support/stand-in.js';

// What a Vault in dev mode cannot be made to do.

skipPauses();

const auth = { type: 'token', token: 'hvs.secret' };

function connect(address: string, settings = {}) {
  const vault = openVault(vaultSettings.parse({ address, auth, timeout: '60s', ...settings }), testContext());
  onTestFinished(vault.close);
  return vault;
}

/** Gives these answers to reads of `a/b`, one each, and then the last for ever. */
async function answering(...answers: Answer[]) {
  let made = 0;
  const server = await startStandIn(({ pathname }) =>
    pathname === '/v1/a/b' ? answers[Math.min(made++, answers.length - 1)] : { body: { data: { ttl: 0 } } },
  );
  return { read: () => connect(server.origin).read('a/b').catch(explain), made: () => made };
}

it('trusts caFile, however it was saved, and sends the namespace', async () => {
  const root = makeCa();
  const tls = makeCa({ extensions: ['subjectAltName=IP:127.0.0.1'] }, root);
  const { origin } = await startStandIn((_, { headers }) => ({ body: { data: headers['x-vault-namespace'] } }), tls);
  const caFile = join(scratch({ ca: `\uFEFF${root.cert.replaceAll('\n', '\r\n')}` }), 'ca');
  expect(await connect(`${origin}/`, { caFile, namespace: 'team/mesh/' }).read('a/b')).toBe('team/mesh');
  expect(await connect(origin).read('a/b').catch(explain)).toMatch(/cannot reach Vault.*certificate/);
});

it('tries a sealed Vault again, three times in all', async () => {
  const sealed = { status: 503, body: { errors: ['Vault is sealed'] } };
  expect(await (await answering(sealed, { body: { data: 'open' } })).read()).toBe('open');
  const server = await answering(sealed);
  expect([await server.read(), server.made()]).toEqual(['Vault answered GET a/b with 503: Vault is sealed', 3]);
});

/** A performance standby that sees a write only after `lag` reads. Gives an `index` for the write, if there is one. */
async function standby(lag: number, index?: string) {
  const state = { reads: 0 };
  const { origin } = await startStandIn(({ pathname }, { method, headers }) => {
    if (pathname.startsWith('/v1/auth')) return { body: { data: { ttl: 0 } } };
    if (method === 'POST') return { status: 204, headers: index ? { 'x-vault-index': index } : undefined };
    if (++state.reads > lag) return { body: { data: { type: 'ecdsa-p256', latest_version: 1, keys: {} } } };
    if (!index || headers['x-vault-index'] !== index) return { status: 404, body: { errors: [] } };
    return { status: 412, body: { errors: ['required index state not present'] } };
  });
  return Object.assign(state, { origin });
}

it('reads its own write from a standby that is behind', async () => {
  const vault = connect((await standby(10, 'djE6')).origin);
  await vault.write('a/b', {});
  expect(await vault.read('a/b')).toMatchObject({ latest_version: 1 });
});

it('stops asking for a write that Vault never reaches', async () => {
  const vault = connect((await standby(Infinity, 'djE6')).origin, { timeout: '1s' });
  await vault.write('a/b', {});
  await expect(vault.read('a/b')).rejects.toThrow('412: required index state not present');
  expect(await vault.read('a/b')).toBeUndefined();
});

it('waits for a standby to show a key that another replica made', async () => {
  const server = await standby(3);
  await vaultTransitKeyStore({ vault: connect(server.origin), mount: 'transit', warn() {} }).create('ca-1', 'P-256');
  expect(server.reads).toBe(4);
});

it('does not take its token to where a redirect points', async () => {
  const elsewhere = await startStandIn(() => ({}));
  const server = await answering({ status: 307, headers: { location: elsewhere.origin } });
  expect(await server.read()).toContain('a redirect; set address to the active node');
  expect(elsewhere.requests).toEqual([]);
});

it.each([
  [{ body: '<html>Sign in</html>' }, "the reply is not Vault's"],
  [{ status: 404, body: '<html>Not found</html>' }, "the reply is not Vault's"],
  [{ body: { data: 'x'.repeat(2 ** 20) } }, 'longer than 1 MiB'],
])('says what is wrong with a reply that is not from Vault (%#)', async (answer, message) => {
  expect(await (await answering(answer)).read()).toContain(message);
});

it.each([
  { address: 'vault.example.com:8200' },
  { address: 'https://user:password@vault.example.com' },
  { namespace: 'a\r\nx-vault-token: b' },
  { auth: { type: 'kubernetes', role: 'ca', mount: '../sys' } },
])('refuses the setting %j', (settings) => {
  expect(vaultSettings.safeParse({ address: 'http://127.0.0.1:8200', auth, ...settings }).success).toBe(false);
});
