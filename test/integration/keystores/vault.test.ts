import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, it, onTestFinished } from 'vitest';
import { check } from '../../../src/app/check.js';
import { openHeld } from '../../../src/ca/context.js';
import { ensureRecord } from '../../../src/ca/continuity/creation.js';
import { explain } from '../../../src/runtime/errors.js';
import { MINUTE } from '../../../src/runtime/time.js';
import { openVault } from '../../../src/vault/client.js';
import { vaultSettings } from '../../../src/vault/settings.js';
import { startCluster } from '../../support/cluster.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { movableClock, openTestCore, testContext } from '../../support/embedded.js';
import { keyStoreContract, newKeyName } from '../../support/keystore-contract.js';
import { replicasOf } from '../../support/keystores.js';
import { besideOtherCas, servesWithKeyIn } from '../../support/outside-key.js';
import { startVault, type TestVault } from '../../support/vault.js';

const manual = readFileSync(new URL('../../../docs/reference/key-stores.md', import.meta.url), 'utf8');
const [POLICY, DESTROYING] = [...manual.matchAll(/```hcl\n(.*?)```/gs)].map(([, hcl]) => hcl);

let vault: TestVault;
let tokens: { plain: string; destroying: string };
const transit = (token: string, changes = {}) => ({ type: 'vault-transit', ...vault.settings(token), ...changes });
const settings = () => transit(tokens.destroying);

beforeAll(async () => {
  vault = await startVault();
  await vault.api('POST', 'sys/mounts/transit', { type: 'transit' });
  tokens = {
    plain: await vault.token(POLICY),
    destroying: await vault.token(POLICY.replace(/^.*?^}\n/ms, DESTROYING)),
  };
});

keyStoreContract('Vault', replicasOf(settings));
servesWithKeyIn(settings);

async function failures(config: Record<string, unknown>) {
  return (await check(await besideOtherCas(config))).flatMap(({ result, detail }) => (result === 'ok' ? [] : detail));
}

function connect(changes: object, clock = Date.now) {
  const context = testContext(clock);
  const client = openVault(vaultSettings.parse({ ...vault.settings(), ...changes }), context);
  onTestFinished(client.close);
  return { ...client, ...context };
}

describe("the manual's policy", () => {
  it('is enough to set up a CA, and not to export or delete its key', async () => {
    const core = await besideOtherCas({ keystore: transit(tokens.plain) });
    expect(await failures({ keystore: transit(tokens.plain) })).toEqual([]);
    const key = (await ensureRecord(core)).current.held?.key ?? expect.unreachable();
    await expect(core.keys.destroy(key)).rejects.toThrow('the Vault token lacks');
    const config = `transit/keys/${key.reference.replace(':v1', '')}/config`;
    for (const token of Object.values(tokens)) {
      await expect(connect(vault.settings(token)).write(config, { exportable: true })).rejects.toThrow('lacks');
    }
  });

  it('is named in a check, where part of it is missing', async () => {
    const withoutSigning = await vault.token(POLICY.replace('transit/sign', 'transit/verify'));
    expect(await failures({ keystore: transit(withoutSigning) })).toEqual([
      expect.stringContaining('lacks "update" on transit/sign/castellan-'),
    ]);
    expect(await failures({ keystore: transit(tokens.plain), rotation: { destroyKeys: true } })).toEqual([
      expect.stringContaining('lacks "delete" on transit/keys/castellan-'),
    ]);
  });
});

it('says in a check that the mount or the token is wrong, without the token', async () => {
  expect(await failures({ keystore: transit('root', { mount: 'transport' }) })).toEqual([
    expect.stringContaining('no transit engine at transport'),
  ]);
  const [message] = await failures({ keystore: transit('hvs.mistyped') });
  expect(message).toContain('Vault refuses the token');
  expect(message).not.toContain('mistyped');
});

it('stays with the version of an existing key that it began with, and never deletes the others', async () => {
  await vault.api('POST', 'transit/keys/mesh', { type: 'ecdsa-p384' });
  const token = await vault.token(
    'path "transit/keys/mesh" { capabilities = ["read"] }\npath "transit/sign/mesh" { capabilities = ["update"] }',
  );
  const config = { keystore: transit(token), authority: { key: 'mesh' } };
  expect(await failures(config)).toEqual([]);
  const core = await openTestCore(config);
  const { current } = await ensureRecord(core);
  await vault.api('POST', 'transit/keys/mesh/rotate');
  await expect((await openHeld(core, current)).signer.sign(Buffer.from('data'))).resolves.toBeDefined();

  const keystore = await replicasOf(() => transit('root'))();
  await keystore.destroy('mesh:v1');
  expect((await vault.api('GET', 'transit/keys/mesh')).data.latest_version).toBe(2);
});

it('refuses a key that cannot sign certificates, and a name that is a path', async () => {
  await vault.api('POST', 'transit/keys/cipher', { type: 'aes256-gcm96' });
  const keystore = await replicasOf(() => transit('root'))();
  await expect(keystore.open('cipher')).rejects.toThrow('is aes256-gcm96; use one of');
  await expect(keystore.open('../../sys/mounts')).rejects.toThrow('is not a transit key');
});

describe('logging in', () => {
  const path = `transit/keys/${newKeyName()}`;
  const lookUp = async (token: string) => (await vault.api('POST', 'auth/token/lookup', { token })).data;

  it('renews a token while no call is being made', async () => {
    const token = await vault.token(POLICY, { period: '1h' });
    const clock = movableClock();
    connect(vault.settings(token), clock);
    await expect
      .poll(async () => {
        clock.advance(31 * MINUTE);
        return (await lookUp(token)).last_renewal_time;
      })
      .toBeGreaterThan(0);
  });

  it('reports a token that has been revoked, and takes up the one that replaces it', async () => {
    const token = await vault.token(POLICY);
    await vault.api('POST', 'auth/token/revoke', { token });
    const directory = scratch({ token });
    const client = connect({ auth: { type: 'token', token: { file: join(directory, 'token') } } });
    await expect(client.read(path)).rejects.toThrow('Vault refuses the token');
    await expect.poll(() => client.problems.current().get('vault')).toContain('cannot renew the Vault token');
    writeFiles(directory, { token: `${tokens.plain}\r\n` });
    await expect(client.read(path)).resolves.toBeUndefined();
    await expect.poll(() => client.problems.current().size).toBe(0);
  });

  it('logs in with a service account, and again only when its token is revoked or runs out', async () => {
    const cluster = await startCluster();
    onTestFinished(cluster.stop);
    const rules = [{ apiGroups: ['authentication.k8s.io'], resources: ['tokenreviews'], verbs: ['create'] }];
    await cluster.kubeconfigFor('vault', 'reviewer', rules);
    await cluster.serviceAccount('vault', 'castellan');
    await vault.api('POST', 'sys/auth/kubernetes', { type: 'kubernetes' });
    await vault.api('POST', 'auth/kubernetes/config', {
      kubernetes_host: cluster.url,
      kubernetes_ca_cert: cluster.ca,
      token_reviewer_jwt: await cluster.token('vault', 'reviewer', { audiences: [] }),
      disable_local_ca_jwt: true,
    });
    await vault.api('POST', 'auth/kubernetes/role/castellan', {
      bound_service_account_names: ['castellan'],
      bound_service_account_namespaces: ['vault'],
      audience: 'vault',
      token_policies: [await vault.policy(POLICY)],
      token_ttl: '1h',
      token_type: 'service',
    });
    const jwt = await cluster.token('vault', 'castellan', { audiences: ['vault'] });
    const auth = { type: 'kubernetes', role: 'castellan', tokenFile: join(scratch({ jwt: `${jwt}\n` }), 'jwt') };
    const clock = movableClock();
    const client = connect({ auth }, clock);
    const self = async () =>
      (await client.read('auth/token/lookup-self')) as { id: string; last_renewal_time?: number };

    const [first, concurrent] = await Promise.all([self(), self()]);
    await expect(client.read('sys/mounts')).rejects.toThrow('lacks "read" on sys/mounts');
    clock.advance(31 * MINUTE);
    await expect.poll(async () => (await self()).last_renewal_time).toBeGreaterThan(0);
    expect([concurrent.id, (await self()).id]).toEqual([first.id, first.id]);

    await vault.api('POST', 'auth/token/revoke', { token: first.id });
    const second = await self();
    clock.advance(120 * MINUTE);
    expect(new Set([first.id, second.id, (await self()).id]).size).toBe(3);

    const refusal = await connect({ auth: { ...auth, role: 'nobody' } })
      .read(path)
      .catch(explain);
    expect(refusal).toContain('cannot log in to Vault at auth/kubernetes as role nobody');
    expect(refusal).not.toContain(jwt);
  });
});
