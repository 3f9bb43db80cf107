import { afterEach, expect, test } from 'vitest';
import { checkMesh } from '../../../src/admin/check-mesh.js';
import { requireRecord } from '../../../src/ca/continuity/creation.js';
import { secretPath } from '../../../src/kubernetes/secrets.js';
import { HOUR, MINUTE } from '../../../src/runtime/time.js';
import { castellan, writeConfig } from '../../support/castellan.js';
import { openTestCore, startEmbedded } from '../../support/embedded.js';
import { waitFor } from '../../support/process.js';
import { ROOTS, useMeshes } from './mesh.js';

const { cluster, install, secret, rootsIn, patch, remove } = useMeshes();

const CA_OFF = { ENABLE_CA_SERVER: 'false' };
const pods: string[] = [];
afterEach(() => Promise.all(pods.splice(0).map(remove)));

const container = (name: string, variables = {}, args: string[] = []) => ({
  name,
  image: name,
  args,
  env: Object.entries(variables).map(([name, value]) => ({ name, value })),
});

/** There is no kubelet, so the test writes the status. */
async function createPod(namespace: string, name: string, spec: object, { labels = {}, status = {} } = {}) {
  await cluster().serviceAccount(namespace, 'default');
  const body = { metadata: { name, labels }, spec: { containers: [container('app')], ...spec } };
  await cluster().ensure(`/api/v1/namespaces/${namespace}/pods`, body);
  const path = `/api/v1/namespaces/${namespace}/pods/${name}`;
  await patch(`${path}/status`, { status });
  pods.push(path);
}

/** A mesh whose objects the controllers have written, and which they then leave alone. */
async function writtenMesh(config = {}) {
  const mesh = await install(config);
  const apps = await mesh.namespace('apps');
  const ca = await startEmbedded(mesh.settings);
  const { metadata } = await waitFor(async () => (await rootsIn(apps)) && secret(mesh.istio, 'istiod-tls'));
  await ca.stop();
  const core = await openTestCore(mesh.settings);

  /** The times count from the creation of istiod-tls. */
  function createIstiod(name: string, { env = {}, args = [], started = HOUR, mounted = started } = {}) {
    const at = (offset: number) => new Date(Date.parse(metadata.creationTimestamp) + offset).toISOString();
    const state = { running: { startedAt: at(started) } };
    const containerStatuses = [{ name: 'discovery', state, ready: true, restartCount: 0, image: 'pilot', imageID: '' }];
    const status = { phase: 'Running', startTime: at(mounted), containerStatuses };
    return createPod(
      mesh.istio,
      name,
      { containers: [container('discovery', env, args)] },
      { labels: { app: 'istiod' }, status },
    );
  }
  async function finding(wanted: string) {
    const found = (await checkMesh(core, await requireRecord(core))).find(({ name }) => name === wanted);
    return `${found?.result}: ${found?.detail}`;
  }
  return { ...mesh, apps, createIstiod, finding };
}

test('check fails on an istiod that started before istiod-tls existed, and on no other', async () => {
  const { createIstiod, finding, settings, istio } = await writtenMesh();
  const args = ['--tlsCertFile=tls.crt', '--tlsKeyFile=tls.key', '--caCertFile=ca.crt'];
  await createIstiod('later', { env: CA_OFF });
  await createIstiod('restarted', { env: CA_OFF, mounted: -HOUR });
  await createIstiod('own-ca', { started: -HOUR });
  await createIstiod('flags', { env: CA_OFF, args, started: -HOUR });
  await createPod(istio, 'pending', { containers: [container('discovery', CA_OFF)] }, { labels: { app: 'istiod' } });
  expect(await finding('istiod')).toMatch(/^ok/);

  await createIstiod('close', { env: CA_OFF, mounted: -MINUTE, started: MINUTE });
  expect(await finding('istiod')).toMatch(/^warning: close may have started before/);

  await createIstiod('early', { env: CA_OFF, started: -MINUTE });
  expect(await castellan(['check', '--config', writeConfig(settings)])).toMatchObject({
    code: 1,
    stdout: expect.stringMatching(/failed +istiod +early started before Secret \S+ existed.*rollout restart/),
  });

  await remove(secretPath(istio, 'istiod-tls'));
  expect(await finding('istiod')).toMatch(/^failed: close, early, later, restarted started .*once the controllers/);
});

test("check names the proxies that use istiod's CA, and the namespaces without the root", async () => {
  const istiodTls = { names: ['192.0.2.1'] };
  const { createIstiod, finding, namespace, apps, istio } = await writtenMesh({ controllers: { istiodTls } });
  const proxy = (variables = {}) => [container('istio-proxy', variables)];
  const old = { CA_ADDR: `istiod.${istio}.svc:15012` };
  await createIstiod('istiod');
  await createPod(apps, 'moved', { containers: proxy({ CA_ADDR: 'castellan.castellan-system.svc:15012' }) });
  await createPod(apps, 'no-proxy', {});
  await createPod(apps, 'finished', { containers: proxy(old) }, { status: { phase: 'Succeeded' } });
  expect([await finding('roots'), await finding('takeover')]).toEqual([
    'ok: every namespace has the root',
    "ok: can go on: no proxy uses istiod's CA",
  ]);

  const bare = await namespace('bare');
  expect([await finding('roots'), await finding('takeover')]).toEqual([
    `warning: ConfigMap ${ROOTS} lacks the root in ${bare}`,
    'warning: cannot go on yet: the root is not everywhere',
  ]);

  const users = {
    'by-gateway': { containers: proxy({ CA_ADDR: '192.0.2.1:15012' }) },
    canary: { containers: proxy({ CA_ADDR: `istiod-canary.${istio}.svc.cluster.local:15012` }) },
    native: { initContainers: proxy(old) },
    sidecar: { containers: proxy(old) },
    unset: { containers: proxy() },
    ztunnel: { containers: proxy({ CA_ADDRESS: `https://${old.CA_ADDR}` }) },
  };
  for (const [name, spec] of Object.entries(users)) await createPod(apps, name, spec);
  const named = `6 proxies still use istiod's CA: ${Object.keys(users)
    .map((name) => `${apps}/${name}`)
    .join(', ')}`;
  expect(await finding('takeover')).toBe(`warning: cannot go on yet: ${named}; the root is not everywhere`);

  await remove(pods.shift());
  await createIstiod('istiod', { env: CA_OFF });
  expect(await finding('takeover')).toBe(`failed: istiod's CA is off, so restart these or they cannot renew: ${named}`);
});
