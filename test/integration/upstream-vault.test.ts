import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { HOUR } from '../../src/runtime/time.js';
import { staticTokens, WEB } from '../support/castellan.js';
import { startCluster } from '../support/cluster.js';
import { scratch } from '../support/directory.js';
import { startEmbedded } from '../support/embedded.js';
import { rootsFile } from '../support/signer.js';
import { documented, failuresOf, upstreamContract } from '../support/upstream-contract.js';
import { startVault, type TestVault } from '../support/vault.js';

const ROLE = JSON.parse(documented('json', 'allowed_uri_sans'));
const RA_POLICY = documented('hcl', 'pki/sign/');
const CA_POLICY = documented('hcl', 'sign-intermediate');
const NO_POLICY = 'path "nothing" { capabilities = ["read"] }';

let vault: TestVault;
let roots: string;

const generateRoot = async (name: string) => {
  const fields = { common_name: `Vault Root ${name}`, issuer_name: name, key_type: 'ec', ttl: '8760h' };
  return rootsFile((await vault.api('POST', 'pki/root/generate/internal', fields)).data.certificate);
};

async function settingsFor(mode: string, policy: string, fields: object = {}) {
  const upstream = { type: 'vault', ...vault.settings(await vault.token(policy)), ...fields };
  return { authority: { mode, roots, upstream }, server: { names: ['castellan.istio-system.svc', '127.0.0.1'] } };
}

/** An RA under a role that differs from the documented one. */
async function withRole(role: string, changes: object) {
  await vault.api('POST', `pki/roles/${role}`, { ...ROLE, ...changes });
  return settingsFor('ra', RA_POLICY.replace('castellan', role), { role });
}

beforeAll(async () => {
  vault = await startVault();
  await vault.api('POST', 'sys/mounts/pki', { type: 'pki', config: { max_lease_ttl: '87600h' } });
  roots = await generateRoot('first');
  await vault.api('POST', 'pki/roles/castellan', ROLE);
});

upstreamContract('an RA over Vault', async () => ({
  settings: await settingsFor('ra', RA_POLICY, { role: 'castellan' }),
  unprivileged: await settingsFor('ra', NO_POLICY, { role: 'castellan' }),
  missing: /lacks "update" on pki\/sign\/castellan/,
}));

upstreamContract('an intermediate from Vault', async () => ({
  settings: await settingsFor('intermediate', CA_POLICY),
  unprivileged: await settingsFor('intermediate', RA_POLICY),
  missing: /lacks "update" on pki\/root\/sign-intermediate/,
}));

test("an ID outside the role is denied, Vault's words stay in the audit log, and the RA stays ready", async () => {
  const settings = await withRole('narrow', { allowed_uri_sans: ['spiffe://cluster.local/castellan/*'] });
  const ca = await startEmbedded({ ...settings, verifiers: [staticTokens()] });
  const refusal = await ca.request().catch((error) => error);
  expect(refusal).toMatchObject({ kind: 'denied', reason: 'upstream_denied' });
  expect(refusal.message).not.toMatch(/role/);
  expect(ca.audit().at(-1).cause).toMatch(/URI Subject Alternative Names.*role/);
  expect((await ca.get('/readyz')).status).toBe(200);
});

test('check finds a role that takes its names from the CSR', async () => {
  expect((await failuresOf(await withRole('copying', { use_csr_sans: true })))[0]).toMatch(/lacks the URI/);
});

test("a role's shorter lifetime is taken, for the server's own certificate too", async () => {
  const ca = await startEmbedded(await withRole('brief', { max_ttl: '1h' }));
  expect((await ca.request()).chain[0].notAfter).toBeLessThanOrEqual(Date.now() + HOUR);
  const expiry = await ca.metric('castellan_serving_certificate_expiry_timestamp_seconds');
  expect(expiry * 1000).toBeLessThanOrEqual(Date.now() + HOUR);
});

test('a named issuer signs the intermediate', async () => {
  const second = await generateRoot('second');
  const policy = CA_POLICY.replace('pki/root/', 'pki/issuer/second/');
  const { authority } = await settingsFor('intermediate', policy, { issuer: 'second' });
  const ca = await startEmbedded({ authority: { ...authority, roots: second } });
  expect((await ca.request()).chain[1]).toMatchObject({ issuerName: 'CN=Vault Root second', maxPathLength: 0 });
});

test('an RA logs in with a Kubernetes service account, and again when its token is revoked', async () => {
  const cluster = await startCluster();
  const review = { apiGroups: ['authentication.k8s.io'], resources: ['tokenreviews'], verbs: ['create'] };
  await cluster.kubeconfigFor('istio-system', 'castellan', [review]);
  const token = await cluster.token('istio-system', 'castellan', { audiences: [] });
  await vault.api('POST', 'sys/auth/kubernetes', { type: 'kubernetes' });
  await vault.api('POST', 'auth/kubernetes/config', {
    kubernetes_host: cluster.url,
    kubernetes_ca_cert: cluster.ca,
    disable_local_ca_jwt: true,
  });
  await vault.api('POST', 'auth/kubernetes/role/castellan', {
    bound_service_account_names: ['castellan'],
    bound_service_account_namespaces: ['istio-system'],
    token_policies: [await vault.policy(RA_POLICY)],
  });
  const auth = { type: 'kubernetes', role: 'castellan', tokenFile: join(scratch({ token }), 'token') };
  const ca = await startEmbedded(await settingsFor('ra', NO_POLICY, { role: 'castellan', auth }));
  expect((await ca.request()).id).toBe(WEB);
  await vault.api('POST', 'sys/leases/revoke-prefix/auth/kubernetes/login', { sync: true });
  expect((await ca.request()).id).toBe(WEB);
  await cluster.stop();
});
