import { verify } from 'node:crypto';
import { readFileSync } from 'node:fs';
import { describe, expect, it, onTestFinished, vi } from 'vitest';
import { check } from '../../src/app/check.js';
import { resourceOf } from '../../src/cloud/azure.js';
import { writeCertificates } from '../../src/pki/certificate.js';
import { explain } from '../../src/runtime/errors.js';
import { scratch } from '../support/directory.js';
import { openTestCore, startEmbedded, testContext } from '../support/embedded.js';
import { startKeyVault } from '../support/key-vault.js';
import { keyStoreContract } from '../support/keystore-contract.js';
import { filesWithKeys, replicasOf } from '../support/keystores.js';
import { opensslVerify } from '../support/openssl.js';
import { startStandIn } from '../support/stand-in.js';

const ROLE = readFileSync('docs/guides/azure-key-vault.md', 'utf8').match(/Microsoft\.KeyVault\/vaults\/keys\/[\w/]+/g);
const DATA = Buffer.from('to be signed');
const failure = (work: Promise<unknown>) => work.then(() => 'it worked', explain);

const shared = Object.assign(await startKeyVault(), { actions: ROLE });
keyStoreContract(
  "a stand-in for Key Vault, under the guide's role,",
  replicasOf(() => shared.settings),
);

async function setUp(settings = (_vault): object => ({})) {
  const [vault, warnings] = [await startKeyVault(), [] as unknown[]];
  const log = Object.assign(testContext().log, { warn: (message: unknown) => void warnings.push(message) });
  const replica = replicasOf(() => ({ ...vault.settings, ...settings(vault) }), { log });
  return { vault, warnings, replica, keystore: await replica() };
}

it('is the key store of a CA that passes check, issues through an outage and writes no key', async () => {
  const vault = await startKeyVault();
  const settings = { dataDir: scratch(), keystore: { ...vault.settings, protection: 'hsm' } };
  const findings = await check(await openTestCore(settings));
  expect(findings).toContainEqual({ name: 'key store', result: 'ok', detail: 'azure-key-vault' });
  expect(vault.keys.size).toBe(0);
  const ca = await startEmbedded(settings);
  expect([...vault.keys.values()]).toMatchObject([[{ kty: 'EC-HSM' }]]);
  vault.server.outage = { status: 503 };
  expect(opensslVerify(writeCertificates((await ca.request()).chain), ca.roots())).toBe('OK');
  expect(filesWithKeys(settings.dataDir)).toEqual([]);
});

describe('making a key', () => {
  it('uses the version that was made before a crash', async () => {
    const { vault, keystore } = await setUp();
    const { id } = await vault.add('ca-1', {});
    expect(await keystore.create('ca-1', 'P-256')).toBe(`ca-1/${id}`);
    expect(vault.keys.get('ca-1')).toHaveLength(1);
  });

  it("keeps the winner's version when another replica adds a later one, and deletes both in the end", async () => {
    const { vault, keystore, replica } = await setUp();
    const reference = await keystore.create('ca-1', 'P-256');
    const { publicKey } = await keystore.open(reference);
    await vault.add('ca-1', { tags: vault.keys.get('ca-1')[0].tags });
    const other = await replica();
    const signer = await other.open(await other.create('ca-1', 'P-256'));
    expect(verify('sha256', DATA, publicKey, await signer.sign(DATA))).toBe(true);
    await keystore.destroy(reference);
    expect([...vault.deleted]).toEqual(['ca-1']);
  });

  it('says what to do about a soft-deleted key, and purges nothing', async () => {
    const { vault, keystore } = await setUp();
    vault.deleted.add('ca-1');
    await expect(keystore.create('ca-1', 'P-256')).rejects.toThrow('still has the name ca-1; recover it, or purge it');
    await expect(keystore.open('ca-1')).rejects.toThrow('az keyvault key recover');
    expect(vault.server.requests.filter(({ pathname }) => pathname.endsWith('/create'))).toHaveLength(1);
  });
});

describe("a key of its owner's making", () => {
  it('is pinned to its newest version, by name or by URL', async () => {
    const { vault, keystore } = await setUp();
    const [first, second] = [await vault.add('own', {}), await vault.add('own', {})];
    expect(await keystore.pin('own')).toBe(`own/${second.id}`);
    expect(await keystore.pin(`${vault.server.origin}/keys/own/${first.id}`)).toBe(`own/${first.id}`);
  });

  it('is not deleted while it has another version', async () => {
    const { vault, keystore, warnings } = await setUp();
    const reference = await keystore.create('ca-1', 'P-256');
    const rotated = await vault.add('ca-1', { tags: vault.keys.get('ca-1')[0].tags });
    rotated.attributes.created += 86_400;
    await keystore.destroy(reference);
    expect(vault.keys.get('ca-1')).toHaveLength(2);
    expect(warnings).toEqual([expect.stringContaining('has other versions')]);
  });

  it.each([
    [{ key_ops: ['verify'] }, true, 'may not sign'],
    [{ crv: 'P-521' }, true, 'is P-521; use P-256'],
    [{}, false, 'is disabled; enable it'],
  ])('with %j and enabled %s is refused', async (fields, enabled, message) => {
    const { vault, keystore } = await setUp();
    (await vault.add('own', fields)).attributes.enabled = enabled;
    await expect(keystore.open('own')).rejects.toThrow(message);
  });

  it('in another vault is refused before any request', async () => {
    const [{ vault, keystore }, other] = [await setUp(), await startStandIn(() => ({}))];
    await expect(keystore.open(`${other.origin}/keys/own`)).rejects.toThrow('is not a key in');
    await expect(keystore.open('../secrets/own')).rejects.toThrow('is not a key in');
    expect([...vault.server.requests, ...other.requests]).toEqual([]);
  });
});

it('lists every page, and nothing if it may not', async () => {
  const { vault, keystore } = await setUp();
  const names = [...'abcdefg'];
  for (const name of names) await vault.add(name, {});
  expect(await keystore.list()).toEqual(names);
  vault.actions = [];
  expect(await keystore.list()).toEqual([]);
});

it("does not take a proxy's 404 for a key that is gone", async () => {
  const { vault, keystore } = await setUp();
  const reference = await keystore.create('ca', 'P-256');
  vault.server.outage = { status: 404, body: '<html>' };
  await expect(keystore.destroy(reference)).rejects.toThrow("the reply is not Key Vault's");
});

it.each(['read', 'sign/action', 'delete'])('check names keys/%s if the role lacks it', async (action) => {
  const { vault, keystore } = await setUp();
  vault.actions = ROLE.filter((allowed) => !allowed.endsWith(action));
  await expect(keystore.check({ create: true, destroy: true })).rejects.toThrow(
    `which needs Microsoft.KeyVault/vaults/keys/${action}`,
  );
});

describe('an access token', () => {
  it("comes from the webhook's variables, each of which is named if it is missing", async () => {
    const { vault, keystore } = await setUp(() => ({ auth: undefined }));
    onTestFinished(() => void vi.unstubAllEnvs());
    vi.stubEnv('AZURE_AUTHORITY_HOST', `${vault.server.origin}/`);
    const variables = { CLIENT_ID: 'client', TENANT_ID: 'tenant', FEDERATED_TOKEN_FILE: vault.settings.auth.tokenFile };
    for (const [name, value] of Object.entries(variables)) {
      vi.stubEnv(`AZURE_${name}`, '');
      expect(await failure(keystore.check())).toContain(`AZURE_${name} is not set`);
      vi.stubEnv(`AZURE_${name}`, value);
    }
    expect(await failure(keystore.check())).toBe('it worked');
  });

  it("is refused with Entra's reason", async () => {
    const { keystore } = await setUp(({ settings }) => ({ auth: { ...settings.auth, clientId: 'other' } }));
    expect(await failure(keystore.check())).toMatch(/federated credential.*AADSTS: bad client_id/);
  });

  it("comes from a machine's managed identity", async () => {
    const auth = { type: 'managed-identity', clientId: 'client' };
    const { keystore } = await setUp(({ server }) => ({ auth: { ...auth, endpoint: server.origin } }));
    expect(await failure(keystore.check())).toBe('it worked');
  });

  it("is for the vault's own cloud", () => {
    const vaults = ['https://ca.vault.azure.net', 'https://ca.vault.azure.cn', 'https://ca.vault.usgovcloudapi.net'];
    expect(vaults.map(resourceOf)).toEqual(vaults.map((vault) => vault.replace('ca.', '')));
  });
});
