import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { readToken } from '../../../src/verifiers/kubernetes/token.js';
import { tokenSigner } from '../../support/api-server-stand-in.js';
import { admin, castellan, writeConfig } from '../../support/castellan.js';
import { installChart } from '../../support/chart.js';
import { startCluster, type TestCluster } from '../../support/cluster.js';
import { scratch } from '../../support/directory.js';
import { startEmbedded } from '../../support/embedded.js';

// Each CA here runs with the chart's rendered config, as the chart's own service account.

type Ca = Awaited<ReturnType<typeof startCa>>;

const idOf = (account: string, namespace = 'demo') => `spiffe://cluster.local/ns/${namespace}/sa/${account}`;
const INVALID = 'unauthenticated token_invalid';
const DENIED = 'denied impersonation_denied';
const OUTAGE = 'unavailable kubernetes_unavailable';
const trustedNodeAccounts = ['istio-system/ztunnel'];
/** What Istio's `istio-reader-service-account` may do, as far as the verifier needs it. */
const READER = [
  { apiGroups: ['authentication.k8s.io'], resources: ['tokenreviews'], verbs: ['create'] },
  { apiGroups: [''], resources: ['pods'], verbs: ['get', 'list', 'watch'] },
];

let cluster: TestCluster;
let reviewing: Ca;
let local: Ca;
let ztunnel: { token: string };

/** Without `verifier`, the chart's defaults. With it, the controllers are left to that release. */
async function startCa(namespace: string, verifier?: object) {
  const off = { enabled: false };
  const config = {
    verifiers: [{ type: 'kubernetes', ...verifier }],
    controllers: { rootConfigMap: off, istiodTls: off },
  };
  const { settings } = await installChart(cluster, { namespace, values: verifier && { config } });
  const ca = await startEmbedded(settings);
  const calls = async (method: string, resource: string, code: number) =>
    (await ca.metric(
      `castellan_kubernetes_requests_total{method="${method}",resource="${resource}",code="${code}"}`,
    )) ?? 0;
  return {
    ...ca,
    settings,
    reviews: () => calls('POST', 'tokenreviews', 201),
    /** The ID that was issued, or the refusal's kind and reason. */
    ask: (token: string, { impersonate, clusterid }: { impersonate?: string; clusterid?: string } = {}) =>
      ca.request({ token, impersonate, headers: clusterid === undefined ? {} : { clusterid } }).then(
        ({ id }) => id,
        ({ kind, reason }) => `${kind} ${reason}`,
      ),
  };
}

/** Waits until local mode's indexes hold the token's pod and account. */
const indexed = (token: string) =>
  expect
    .poll(async () => {
      const before = await local.reviews();
      return (await local.ask(token)).startsWith('spiffe:') && (await local.reviews()) === before;
    })
    .toBe(true);

beforeAll(async () => {
  cluster = await startCluster();
  ztunnel = await cluster.pod('istio-system', 'ztunnel-1', { account: 'ztunnel', node: 'node1' });
  local = await startCa('castellan-system');
  reviewing = await startCa('castellan-reviewing', { mode: 'token-review', trustedNodeAccounts });
});
afterAll(async () => {
  await Promise.all([reviewing?.stop(), local?.stop()]);
  await cluster?.stop();
});

describe.each([
  ['token-review', () => reviewing],
  ['local', () => local],
])('in %s mode', (mode, ca) => {
  test("a pod gets its account's identity, and the audit log names the pod but not the token", async () => {
    const { token, uid } = await cluster.pod('demo', 'web-1', { account: 'web' });
    expect(await ca().ask(token)).toBe(idOf('web'));
    await expect
      .poll(() =>
        ca()
          .audit()
          .map(({ principal }) => principal),
      )
      .toContain(`kubernetes:Kubernetes/demo/web/web-1#${uid}`);
    expect(JSON.stringify(ca().audit())).not.toContain(token);
  });

  test("a token that is bound to no pod, as a VM's is, is accepted", async () => {
    await cluster.serviceAccount('demo', 'vm');
    expect(await ca().ask(await cluster.token('demo', 'vm'))).toBe(idOf('vm'));
  });

  test.each([[['vault']], [[]]])('a token for the audiences %j is refused', async (audiences) => {
    await cluster.serviceAccount('demo', 'web');
    expect(await ca().ask(await cluster.token('demo', 'web', { audiences }))).toBe('unauthenticated audience_mismatch');
  });

  test('a token whose claims were changed is refused', async () => {
    await cluster.serviceAccount('demo', 'admin');
    const [header, , signature] = (await cluster.pod('demo', 'web-1', { account: 'web' })).token.split('.');
    const [, claims] = (await cluster.token('demo', 'admin')).split('.');
    expect(await ca().ask(`${header}.${claims}.${signature}`)).toBe(INVALID);
  });

  test("a deleted pod's token is refused, though a new pod has taken its name", async () => {
    const old = await cluster.pod('demo', `gone-${mode}`);
    await cluster.deletePod('demo', old.name);
    const successor = await cluster.pod('demo', old.name);
    await indexed(successor.token);
    expect(await ca().ask(old.token)).toBe(INVALID);
    expect(await ca().ask(successor.token)).toBe(idOf(old.name));
  });

  test("a deleted account's token is refused, though a new account has taken its name", async () => {
    const name = `fired-${mode}`;
    await cluster.serviceAccount('demo', name);
    const old = await cluster.token('demo', name);
    await cluster.admin.request('DELETE', `/api/v1/namespaces/demo/serviceaccounts/${name}`);
    await cluster.serviceAccount('demo', name);
    await indexed(await cluster.token('demo', name));
    expect(await ca().ask(old)).toBe(INVALID);
  });

  test('a token that is bound to a deleted Secret is refused', async () => {
    const name = `bound-${mode}`;
    await cluster.serviceAccount('demo', name);
    await indexed(await cluster.token('demo', name));
    await cluster.ensure('/api/v1/namespaces/demo/secrets', { metadata: { name } });
    const binding = ['--bound-object-kind=Secret', `--bound-object-name=${name}`];
    const token = await cluster.kubectl(['create', 'token', name, '-n', 'demo', '--audience=istio-ca', ...binding]);
    await cluster.admin.request('DELETE', `/api/v1/namespaces/demo/secrets/${name}`);
    expect(await ca().ask(token.trim())).toBe(INVALID);
  });

  test('a pod that is shutting down can still renew', async () => {
    const { token, name } = await cluster.pod('demo', `draining-${mode}`);
    await cluster.deletePod('demo', name, 600);
    expect(await ca().ask(token)).toBe(idOf(name));
  });

  test('an empty clusterid means this cluster, and an unknown one is refused by name', async () => {
    expect(await ca().ask(ztunnel.token, { clusterid: '' })).toBe(idOf('ztunnel', 'istio-system'));
    await expect(ca().request({ token: ztunnel.token, headers: { clusterid: 'west' } })).rejects.toThrow(
      'cluster_unknown: there is no cluster "west"',
    );
  });

  test('a flood of forged and revoked tokens is not passed on, and good callers are served meanwhile', async () => {
    const [good, revoked] = [await cluster.pod('demo', 'good'), await cluster.pod('demo', `revoked-${mode}`)];
    await cluster.deletePod('demo', revoked.name);
    await expect.poll(() => ca().ask(revoked.token)).toBe(INVALID);
    const forgers = [tokenSigner(readToken(good.token)?.keyId)];
    const [before, began] = [await ca().reviews(), performance.now()];
    const flood = Array.from({ length: 150 }, (_, index) => ca().ask(forgers[index % 2]?.token() ?? revoked.token));
    expect(await ca().ask(good.token)).toBe(idOf('good'));
    expect(new Set(await Promise.all(flood))).toEqual(new Set([INVALID]));
    expect((await ca().reviews()) - before).toBeLessThanOrEqual(1 + Math.ceil((performance.now() - began) / 10_000));
  });
});

test("revoking a pod's certificate stops that pod, and spares the others of its account", async () => {
  const settings = {
    dataDir: scratch(),
    kubernetes: reviewing.settings.kubernetes,
    verifiers: [{ type: 'kubernetes' }],
  };
  const ca = await startEmbedded(settings);
  onTestFinished(ca.stop);
  const leaked = await cluster.pod('demo', 'twin-1', { account: 'twin' });
  const spared = await cluster.pod('demo', 'twin-2', { account: 'twin' });
  await admin(writeConfig(settings), 'revoke', '--serial', (await ca.request(leaked)).chain[0].serial);
  await expect.poll(() => ca.request(leaked).catch(({ reason }) => reason)).toBe('revoked');
  expect((await ca.request(spared)).id).toBe(idOf('twin'));
});

describe('local mode', () => {
  test('makes no TokenReviews, where token-review mode makes one a certificate', async () => {
    const pods = [];
    for (let index = 0; index < 10; index++) pods.push(await cluster.pod('demo', `many-${index}`));
    await indexed(pods[9].token);
    for (const [ca, expected] of [
      [local, 0],
      [reviewing, 10],
    ] as const) {
      const before = await ca.reviews();
      for (const { token, name } of pods) expect(await ca.ask(token)).toBe(idOf(name));
      expect((await ca.reviews()) - before).toBe(expected);
    }
  });

  test('stops accepting a token when its pod is deleted', async () => {
    const { token, name } = await cluster.pod('demo', 'short-lived');
    await indexed(token);
    await cluster.deletePod('demo', name);
    await expect.poll(() => local.ask(token)).toBe(INVALID);
  });

  test('falls back to TokenReview while it may not watch, and check warns of what is missing', async () => {
    const kubeconfig = await cluster.kubeconfigFor('demo', 'reviewer-only', READER.slice(0, 1));
    const settings = { kubernetes: { kubeconfig }, verifiers: [{ type: 'kubernetes', mode: 'local' }] };
    const ca = await startEmbedded(settings);
    onTestFinished(ca.stop);
    expect((await ca.request({ token: ztunnel.token })).id).toBe(idOf('ztunnel', 'istio-system'));
    const { code, stdout } = await castellan(['check', '--config', writeConfig(settings)]);
    expect(code).toBe(0);
    for (const resource of ['pods', 'serviceaccounts']) {
      expect(stdout).toMatch(
        new RegExp(`^warning .*falls back to TokenReview.*cannot list resource "${resource}"`, 'm'),
      );
    }
    expect(await ca.text('/metrics')).not.toMatch(/^castellan_problem/m);
  });

  test('does not excuse the missing permission on pods that ztunnel needs', async () => {
    const kubeconfig = await cluster.kubeconfigFor('demo', 'reviewer-only', READER.slice(0, 1));
    const verifiers = [{ type: 'kubernetes', mode: 'local', trustedNodeAccounts }];
    const { code, stdout } = await castellan(['check', '-c', writeConfig({ kubernetes: { kubeconfig }, verifiers })]);
    expect([code, stdout]).toEqual([1, expect.stringMatching(/^failed .*cannot list resource "pods"/m)]);
  });
});

describe('impersonation', () => {
  const actAs = (id: string, token = ztunnel.token) =>
    reviewing.ask(token, { impersonate: id, clusterid: 'Kubernetes' });

  test('ztunnel gets the identity of a pod on its own node, and not of one on another', async () => {
    await cluster.pod('demo', 'near', { node: 'node1' });
    await cluster.pod('demo', 'far', { node: 'node2' });
    await cluster.pod('other', 'far', { node: 'node1' });
    const other = await cluster.pod('istio-system', 'ztunnel-2', { account: 'ztunnel', node: 'node2' });
    expect([await actAs(idOf('near')), await actAs(idOf('far'))]).toEqual([idOf('near'), DENIED]);
    expect([await actAs(idOf('near'), other.token), await actAs(idOf('far'), other.token)]).toEqual([
      DENIED,
      idOf('far'),
    ]);
  });

  test('an identity is lost with the last of its pods on the node, whether that is deleted or has ended', async () => {
    for (const name of ['pair-1', 'pair-2']) await cluster.pod('demo', name, { account: 'pair' });
    await cluster.deletePod('demo', 'pair-1');
    expect(await actAs(idOf('pair'))).toBe(idOf('pair'));
    const body = { status: { phase: 'Failed' } };
    await cluster.admin.request('PATCH', '/api/v1/namespaces/demo/pods/pair-2/status', { body });
    await expect.poll(() => actAs(idOf('pair'))).toBe(DENIED);
  });

  test('only a trusted account may, and only with a token that is bound to its pod', async () => {
    const { token } = await cluster.pod('demo', 'ztunnel');
    await cluster.pod('demo', 'near');
    expect(await actAs(idOf('near'), token)).toBe(DENIED);
    expect(await actAs(idOf('near'), await cluster.token('istio-system', 'ztunnel'))).toBe(DENIED);
  });

  test.each([
    ['spiffe://other.example/ns/demo/sa/near', 'denied foreign_trust_domain'],
    [`${idOf('near')},${idOf('admin')}`, 'denied identity_invalid'],
    [`${idOf('near')}/extra`, DENIED],
    ['spiffe://cluster.local/vm/demo/sa/near', DENIED],
  ])('%s is refused', async (id, refusal) => {
    await cluster.pod('demo', 'near');
    expect(await actAs(id)).toBe(refusal);
  });

  test('a pod that the index lacks is looked for at the API server', async () => {
    const rules = [READER[0], { apiGroups: [''], resources: ['pods'], verbs: ['get', 'list'] }];
    const kubeconfig = await cluster.kubeconfigFor('demo', 'cannot-watch', rules);
    const ca = await startEmbedded({
      kubernetes: { kubeconfig },
      verifiers: [{ type: 'kubernetes', trustedNodeAccounts }],
    });
    onTestFinished(ca.stop);
    await cluster.pod('demo', 'newcomer');
    expect((await ca.request({ token: ztunnel.token, impersonate: idOf('newcomer') })).id).toBe(idOf('newcomer'));
    await cluster.deletePod('demo', 'newcomer');
    await expect(ca.request({ token: ztunnel.token, impersonate: idOf('newcomer') })).rejects.toMatchObject({
      kind: 'denied',
    });
  });
});

describe('with a second cluster', () => {
  let east: TestCluster;
  let ca: Ca;
  let token: string;
  beforeAll(async () => {
    east = await startCluster();
    ({ token } = await east.pod('demo', 'eastern'));
    const kubeconfig = await east.kubeconfigFor('istio-system', 'reader', READER);
    ca = await startCa('castellan-multi', {
      clusterId: 'home',
      aliases: ['Kubernetes'],
      trustedNodeAccounts,
      clusters: [
        { id: 'east', aliases: ['orient'], kubeconfig, namespaces: ['demo', 'istio-system'] },
        { id: 'limited', namespaces: ['other'] },
      ],
      remoteSecrets: { namespace: 'istio-system' },
    });
  });
  afterAll(async () => {
    await ca?.stop();
    await east?.stop();
  });

  test('a token is good only under a name of the cluster that issued it, and is shown to no other', async () => {
    for (const clusterid of ['east', 'orient']) expect(await ca.ask(token, { clusterid })).toBe(idOf('eastern'));
    for (const clusterid of ['home', 'Kubernetes'])
      expect(await ca.ask(ztunnel.token, { clusterid })).toContain('ztunnel');
    const before = await ca.reviews();
    expect([await ca.ask(token), await ca.ask(ztunnel.token, { clusterid: 'east' })]).toEqual([INVALID, INVALID]);
    expect(await ca.reviews()).toBe(before);
  });

  test('a cluster speaks only for its namespaces, and its ztunnel only for its own pods', async () => {
    const outsider = await east.pod('payments', 'ledger');
    const agent = await east.pod('istio-system', 'ztunnel');
    await cluster.pod('demo', 'near');
    expect(await ca.ask(outsider.token, { clusterid: 'east' })).toBe('denied namespace_denied');
    const actAs = (impersonate: string) => ca.ask(agent.token, { clusterid: 'east', impersonate });
    expect(await actAs(idOf('eastern'))).toBe(idOf('eastern'));
    expect([await actAs(idOf('ledger', 'payments')), await actAs(idOf('near'))]).toEqual([DENIED, DENIED]);
  });

  test('a remote secret adds clusters, survives a bad edit, replaces no configured cluster, and can be removed', async () => {
    const path = '/api/v1/namespaces/istio-system/secrets';
    const name = 'istio-remote-secret-remote';
    const kubeconfig = east.kubeconfigText(await east.token('istio-system', 'reader', { audiences: [] }));
    const metadata = { name, labels: { 'istio/multiCluster': 'true' } };
    await cluster.ensure(path, { metadata, stringData: { remote: kubeconfig, limited: kubeconfig, home: kubeconfig } });
    await expect.poll(() => ca.ask(token, { clusterid: 'remote' })).toBe(idOf('eastern'));
    expect(await ca.ask(token, { clusterid: 'limited' })).toBe('denied namespace_denied');
    expect(await ca.ask(token, { clusterid: 'home' })).toBe(INVALID);

    const unusable = kubeconfig.replace('token:', 'tokenFile:');
    const body = { stringData: { remote: unusable, newcomer: unusable } };
    await cluster.admin.request('PATCH', `${path}/${name}`, { body });
    await expect.poll(() => ca.metric('castellan_problem{topic="remote secrets"}')).toBe(1);
    expect(await ca.ask(token, { clusterid: 'remote' })).toBe(idOf('eastern'));
    expect(await ca.ask(token, { clusterid: 'newcomer' })).toBe(OUTAGE);

    await cluster.admin.request('DELETE', `${path}/${name}`);
    await expect.poll(() => ca.ask(token, { clusterid: 'remote' })).toBe('unauthenticated cluster_unknown');
  });

  test("Istio's reader may not list service accounts, so its cluster's tokens are reviewed until it may", async () => {
    async function reviewsForOne() {
      const before = await ca.reviews();
      expect(await ca.ask(token, { clusterid: 'east' })).toBe(idOf('eastern'));
      return (await ca.reviews()) - before;
    }
    expect(await reviewsForOne()).toBe(1);
    expect(await ca.text('/metrics')).not.toContain('castellan_problem{topic="cluster');
    const accounts = { apiGroups: [''], resources: ['serviceaccounts'], verbs: ['list', 'watch'] };
    await east.kubeconfigFor('istio-system', 'reader', [accounts]);
    await expect.poll(reviewsForOne).toBe(0);
  });

  test("one cluster's outage leaves the other served", async () => {
    await east.stopApiServer();
    expect(await ca.ask(token, { clusterid: 'east' })).toBe(OUTAGE);
    expect(await ca.ask(ztunnel.token)).toContain('ztunnel');
  });
});

test('an API server restart reads as an outage, and both modes recover by themselves', async () => {
  const [survivor, casualty] = [await cluster.pod('demo', 'survivor'), await cluster.pod('demo', 'casualty')];
  await indexed(casualty.token);
  await cluster.stopApiServer();
  expect(await reviewing.ask(survivor.token)).toBe(OUTAGE);
  await expect.poll(() => local.ask(survivor.token)).toBe(OUTAGE);

  await cluster.startApiServer();
  await cluster.deletePod('demo', 'casualty');
  await expect.poll(() => reviewing.ask(survivor.token)).toBe(idOf('survivor'));
  await indexed(survivor.token);
  await expect.poll(() => local.ask(casualty.token)).toBe(INVALID);
  await expect.poll(() => local.metric('castellan_problem{topic="cluster Kubernetes pods"}')).toBeUndefined();
});
