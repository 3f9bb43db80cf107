import { describe, expect, test } from 'vitest';
import { parse } from 'yaml';
import { createClient } from '../../src/client/client.js';
import { readCertificates } from '../../src/pki/certificate.js';
import { explain } from '../../src/runtime/errors.js';
import { WEB } from './castellan.js';
import type { TestCluster } from './cluster.js';
import { scratch } from './directory.js';
import { startEmbedded, testContext } from './embedded.js';
import { openssl, opensslKey } from './openssl.js';
import { documented, failuresOf, upstreamContract } from './upstream-contract.js';

// What must hold with cert-manager's own controller, and with the one that stands in for it.

export const NAMESPACE = 'istio-system';
export const requestsIn = (namespace: string) => `/apis/cert-manager.io/v1/namespaces/${namespace}/certificaterequests`;
export const RULES = parse(documented('yaml', 'certificaterequests', 'guides/cert-manager.md')).rules;

/**
 * The cluster must have an Issuer `mesh` in {@link NAMESPACE}, whose requests are approved, and a ClusterIssuer `mesh`
 * for requests in `reviewed`, which nothing approves. Both chain to the root in the file `roots`.
 */
export function certManagerSuite(cluster: () => TestCluster, roots: string, leafLints: string[] = []) {
  let accounts = 0;
  const objects = async (namespace = NAMESPACE) => (await cluster().admin.request('GET', requestsIn(namespace))).items;

  async function settingsFor(mode: string, fields: object = {}, rules = RULES) {
    const upstream = { type: 'cert-manager', issuerRef: { name: 'mesh' }, timeout: '2m', ...fields };
    const kubeconfig = await cluster().kubeconfigFor(NAMESPACE, `castellan-${++accounts}`, rules);
    return { authority: { mode, roots, upstream }, kubernetes: { kubeconfig, timeout: '1m' } };
  }

  for (const mode of ['ra', 'intermediate']) {
    upstreamContract(`cert-manager in ${mode} mode`, async () => ({
      settings: await settingsFor(mode),
      unprivileged: await settingsFor(mode, {}, [{ ...RULES[0], verbs: ['get', 'delete'] }]),
      excusedLints: mode === 'ra' ? leafLints : [],
      missing: /lacks create, list on certificaterequests.cert-manager.io in namespace istio-system;/,
    }));
  }

  describe('where a person approves', () => {
    const reviewed = { namespace: 'reviewed', issuerRef: { name: 'mesh', kind: 'ClusterIssuer' } };

    async function decide(type: string, name?: string) {
      await expect.poll(async () => (await objects('reviewed')).length).toBe(1);
      const path = `${requestsIn('reviewed')}/${name ?? (await objects('reviewed'))[0].metadata.name}/status`;
      const conditions = [{ type, status: 'True', reason: 'Reviewed', message: 'as the test says' }];
      await cluster().admin.request('PATCH', path, { body: { status: { conditions } } });
    }

    test('the log names the request, and the CA starts once it is approved', async () => {
      const warnings: unknown[] = [];
      const log = Object.assign(testContext().log, { warn: (message: unknown) => void warnings.push(message) });
      const starting = startEmbedded(await settingsFor('intermediate', reviewed), { log });
      const named = () => /cmctl approve -n reviewed (castellan-\w+)/.exec(warnings.join())?.[1];
      await expect.poll(named).toBeDefined();
      await decide('Approved', named());
      expect((await (await starting).request()).id).toBe(WEB);
      await expect.poll(() => objects('reviewed')).toEqual([]);
    });

    test("a denial stops the start, in the approver's words", async () => {
      const starting = startEmbedded(await settingsFor('intermediate', reviewed)).catch((error) => error);
      await decide('Denied');
      expect(explain(await starting)).toMatch(/for ClusterIssuer mesh is Denied: Reviewed: as the test says/);
      await expect.poll(() => objects('reviewed')).toEqual([]);
    });

    test('a request that nobody approves is given up and deleted', async () => {
      const [failure] = await failuresOf(await settingsFor('intermediate', { ...reviewed, timeout: '3s' }));
      expect(failure).toMatch(/nobody approved the request; check .* an approver covers ClusterIssuer mesh/);
      await expect.poll(() => objects('reviewed')).toEqual([]);
    });
  });

  test("an issuer that does not exist is named, in cert-manager's words", async () => {
    const [failure] = await failuresOf(await settingsFor('ra', { issuerRef: { name: 'absent' }, timeout: '4s' }));
    expect(failure).toMatch(/Issuer absent says Pending: Referenced "Issuer" not found/);
  });

  test('a CSR with usages of its own is signed if they make an SVID, and refused at once if not', async () => {
    const ca = await startEmbedded(await settingsFor('ra'));
    const client = createClient({ server: ca.address, roots: await ca.text('/bundle.pem') });
    function ask(...extensions: string[]) {
      const added = [`subjectAltName=critical,URI:${WEB}`, ...extensions].flatMap((line) => ['-addext', line]);
      const csr = openssl(['req', '-new', '-key', 'key', '-subj', '/', ...added], {
        cwd: scratch({ key: opensslKey('RSA-2048') }),
      });
      return client.createCertificate({ csr, token: 'web-token' }).then(
        ({ chain }) => readCertificates(chain[0])[0].uris,
        ({ reason }) => reason,
      );
    }
    expect(await ask('keyUsage=digitalSignature', 'extendedKeyUsage=clientAuth,serverAuth')).toEqual([WEB]);
    expect(await ask('keyUsage=digitalSignature')).toBe('csr_not_forwardable');
    client.close();
  });

  test('no request is left behind by any of that', async () => {
    await expect.poll(() => objects()).toEqual([]);
  });

  return { settingsFor, objects };
}
