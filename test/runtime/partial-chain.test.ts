import { join } from 'node:path';
import { describe, expect, onTestFinished, test } from 'vitest';
import { createClient } from '../../src/client/client.js';
import { fetchBundle, rootsInFile } from '../../src/federation/fetch.js';
import type { PeerSettings } from '../../src/federation/settings.js';
import { connect } from '../../src/kubernetes/cluster.js';
import { fromKubeconfigText } from '../../src/kubernetes/kubeconfig.js';
import { explain } from '../../src/runtime/errors.js';
import { fetchText } from '../../src/runtime/http-text.js';
import { openVault } from '../../src/vault/client.js';
import { vaultSettings } from '../../src/vault/settings.js';
import { kubeconfigOf } from '../support/cluster.js';
import { scratch } from '../support/directory.js';
import { startEmbedded, testContext } from '../support/embedded.js';
import { makeCa } from '../support/openssl.js';
import { startStandIn } from '../support/stand-in.js';

const root = makeCa();
const [intermediate, sibling] = [makeCa({}, root), makeCa({}, root)];
const leaf = makeCa({ extensions: ['subjectAltName=IP:127.0.0.1'] }, intermediate);
const { origin } = await startStandIn(() => ({ body: { data: 'hello', keys: [] } }), {
  key: leaf.key,
  cert: leaf.chain,
});
const saved = (text: string) => join(scratch({ text }), 'text');

/** Each gives something that holds `hello` once the server has been trusted. */
const clients: Record<string, (ca: string) => Promise<unknown>> = {
  'the client for OIDC keys': (ca) => fetchText(new URL(origin), { ca }),
  async Kubernetes(ca) {
    const access = fromKubeconfigText(kubeconfigOf(origin, ca, 'token'), 'it');
    const cluster = connect(access, { timeout: 60_000, clock: Date.now });
    return cluster.get('/').finally(cluster.close);
  },
  async Vault(ca) {
    const settings = { address: origin, caFile: saved(ca), auth: { type: 'token', token: 't' }, timeout: '60s' };
    const vault = openVault(vaultSettings.parse(settings), testContext());
    return vault.read('a').finally(vault.close);
  },
  async federation(ca) {
    const peer = { profile: 'https_web', url: origin, caFile: saved(ca) } as PeerSettings;
    return fetchBundle(peer, rootsInFile(peer)).then(() => 'hello');
  },
  async gRPC(roots) {
    const certificate = { chain: saved(leaf.chain), key: saved(leaf.key) };
    const { address } = await startEmbedded({ server: { listen: '127.0.0.1:0', certificate } });
    const client = createClient({ server: address, roots });
    onTestFinished(client.close);
    return client
      .createCertificate({ csr: '' })
      .catch((error) => (error.reason === 'unreachable' ? explain(error) : 'hello'));
  },
};

describe.each(Object.keys(clients))('with a CA file that holds only an intermediate, %s', (name) => {
  const outcome = (ca: string) => clients[name](ca).then(JSON.stringify, explain);

  test('trusts a server beneath it', async () => {
    expect(await outcome(intermediate.cert)).toContain('hello');
  });

  test('does not trust a server beneath its sibling', async () => {
    expect(await outcome(sibling.cert)).toMatch(/unable to get local issuer|not under the roots/);
  });
});
