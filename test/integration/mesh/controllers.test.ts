import { createPrivateKey, X509Certificate } from 'node:crypto';
import { rmSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { requireRecord } from '../../../src/ca/continuity/creation.js';
import { configMapPath } from '../../../src/kubernetes/config-maps.js';
import { dataOf, secretPath } from '../../../src/kubernetes/secrets.js';
import { readCertificates } from '../../../src/pki/certificate.js';
import { DAY, HOUR } from '../../../src/runtime/time.js';
import { startServer, WEB, writeConfig } from '../../support/castellan.js';
import { opensslCrl } from '../../support/crl.js';
import { scratch, writeFiles } from '../../support/directory.js';
import { movableClock, openTestCore, startEmbedded } from '../../support/embedded.js';
import { cacerts, makeCa, opensslKey, opensslVerify } from '../../support/openssl.js';
import { waitFor } from '../../support/process.js';
import { problemsOf, ROOTS, useMeshes } from './mesh.js';

const { cluster, install, configMap, secret, rootsIn, filesIn, createSecret, patch, remove } = useMeshes();

const CITADEL = { citadelSecrets: { enabled: true, enableNamespacesByDefault: false, keyType: 'P-256' } };
const managedBy = (istio: string) => ({ 'ca.istio.io/env': istio });
const label = (namespace: string, labels: object) => patch(`/api/v1/namespaces/${namespace}`, { metadata: { labels } });
const leads = async (replica) => (await replica.metric('castellan_controllers_leader')) === 1;
const at = (time: number) => ['-attime', String(Math.floor(time / 1000))];

/** Waits until the Secret's `key` holds something other than `before`, and gives all its files. */
const changed = (namespace: string, name: string, key: string, before?: string) =>
  waitFor(async () => {
    const files = await filesIn(namespace, name);
    return files[key] !== undefined && files[key] !== before && files;
  });

describe('the root ConfigMap', () => {
  test('goes to each selected namespace, new ones too, and to no other', async () => {
    const mesh = await install();
    const early = await mesh.namespace('early');
    await label('kube-public', { mesh: mesh.name });
    await cluster().namespace('outside');
    const ca = await startEmbedded(mesh.settings);
    await expect.poll(() => rootsIn(early)).toBe(ca.roots());
    const late = await mesh.namespace('late');
    await expect.poll(() => rootsIn(late)).toBe(ca.roots());
    expect((await configMap(late)).metadata.labels).toMatchObject({ 'istio.io/config': 'true' });
    expect([await configMap('outside'), await configMap('kube-public')]).toEqual([undefined, undefined]);

    await label('outside', { mesh: mesh.name });
    await expect.poll(() => rootsIn('outside')).toBe(ca.roots());
  });

  test("is mended when it is edited or deleted, and keeps other people's keys", async () => {
    const { settings, istio } = await install();
    const ca = await startEmbedded(settings);
    await expect.poll(() => rootsIn(istio)).toBe(ca.roots());
    for (const damage of ['', ca.roots() + makeCa().cert, makeCa().cert]) {
      await patch(configMapPath(istio, ROOTS), { data: { 'root-cert.pem': damage, note: 'kept' } });
      await expect
        .poll(async () => (await configMap(istio)).data)
        .toEqual({ 'root-cert.pem': ca.roots(), note: 'kept' });
    }
    await remove(configMapPath(istio, ROOTS));
    await expect.poll(() => rootsIn(istio)).toBe(ca.roots());
  });

  test('reaches the other namespaces while one refuses it', async () => {
    const mesh = await install();
    const [locked, open] = [await mesh.namespace('a-locked'), await mesh.namespace('b-open')];
    await cluster().ensure(`/api/v1/namespaces/${locked}/configmaps`, { metadata: { name: ROOTS }, immutable: true });
    const ca = await startEmbedded(mesh.settings);
    await expect.poll(() => rootsIn(open)).toBe(ca.roots());
    await expect.poll(() => ca.text('/metrics')).toContain(`topic="controllers.${ROOTS}"} 1`);
    await changed(mesh.istio, 'istiod-tls', 'tls.crt');
    await remove(configMapPath(locked, ROOTS));
    await expect.poll(() => rootsIn(locked)).toBe(ca.roots());
    await expect.poll(() => ca.text('/metrics')).not.toContain(`topic="controllers.${ROOTS}"} 1`);
  });
});

test('the CRL ConfigMap is there before the first CRL, and is emptied when they are withdrawn', async () => {
  const root = makeCa();
  const directory = scratch(cacerts(root));
  const { settings, istio } = await install({ authority: { mode: 'intermediate', directory } });
  const ca = await startEmbedded(settings);
  const published = async () => (await configMap(istio, 'istio-ca-crl'))?.data;
  await expect.poll(published).toEqual({ 'ca-crl.pem': '' });

  const crl = opensslCrl(root);
  writeFiles(directory, { 'ca-crl.pem': crl });
  await expect.poll(published).toEqual({ 'ca-crl.pem': crl });
  expect(await ca.text('/crl.pem')).toBe(crl);
  rmSync(join(directory, 'ca-crl.pem'));
  await expect.poll(published).toEqual({ 'ca-crl.pem': '' });
});

test('the CRL ConfigMap can have another name, and CRLs that istiod left in it are not blanked', async () => {
  const rootConfigMap = { namespaceSelector: 'crls=named', crlName: 'mesh-crls' };
  const mesh = await install({ controllers: { rootConfigMap } });
  const [theirs, bare] = [await mesh.namespace('a', { crls: 'named' }), await mesh.namespace('b', { crls: 'named' })];
  const data = { 'ca-crl.pem': 'theirs' };
  await cluster().ensure(`/api/v1/namespaces/${theirs}/configmaps`, { metadata: { name: 'mesh-crls' }, data });
  await startEmbedded(mesh.settings);
  await expect.poll(async () => (await configMap(bare, 'mesh-crls'))?.data).toEqual({ 'ca-crl.pem': '' });
  expect((await configMap(theirs, 'mesh-crls')).data).toEqual(data);
});

test('a ClusterTrustBundle that the API server does not serve is a problem that names the remedy', async () => {
  const { settings, istio } = await install({ controllers: { clusterTrustBundle: { enabled: true } } });
  const ca = await startEmbedded(settings);
  await expect.poll(await problemsOf(settings)).toContain('enable its ClusterTrustBundle feature gate');
  await expect.poll(() => rootsIn(istio)).toBe(ca.roots());
});

describe('istiod-tls', () => {
  test("has istiod's names, is audited, and is renewed at half life", async () => {
    const istiodTls = { revisions: ['canary'], names: ['istiod.example.test'] };
    const { settings, istio } = await install({ controllers: { istiodTls } });
    const clock = movableClock();
    const ca = await startEmbedded(settings, { clock });
    const first = await changed(istio, 'istiod-tls', 'tls.crt');
    expect((await secret(istio, 'istiod-tls')).type).toBe('kubernetes.io/tls');
    for (const host of [`istiod.${istio}.svc`, `istiod-canary.${istio}.svc`, 'istiod.example.test']) {
      const checks = ['-purpose', 'sslserver', '-verify_hostname', host];
      expect(opensslVerify(first['tls.crt'], await rootsIn(istio), ...checks)).toBe('OK');
    }
    expect(new X509Certificate(first['tls.crt']).checkPrivateKey(createPrivateKey(first['tls.key']))).toBe(true);
    expect(first['ca.crt']).toBe(ca.roots());

    clock.advance(13 * HOUR);
    const second = await changed(istio, 'istiod-tls', 'tls.crt', first['tls.crt']);
    expect(second['tls.key']).not.toBe(first['tls.key']);
    expect(opensslVerify(second['tls.crt'], ca.roots(), ...at(clock() + 23 * HOUR))).toBe('OK');
    await expect.poll(() => ca.audit().filter(({ principal }) => principal === 'istiod-tls')).toHaveLength(2);
  });

  test("gains and loses a revision's name as its Service comes and goes", async () => {
    const { settings, istio } = await install();
    const services = `/api/v1/namespaces/${istio}/services`;
    const createService = (name: string, labels: object) =>
      cluster().ensure(services, { metadata: { name, labels }, spec: { clusterIP: 'None' } });
    const names = async () => new X509Certificate((await filesIn(istio, 'istiod-tls'))['tls.crt']).subjectAltName;
    await createService('istiod', { app: 'istiod', 'istio.io/rev': 'default' });
    await createService('istiod-odd', { app: 'istiod', 'istio.io/rev': 'Not_A.Name' });
    await createService('gateway', { app: 'gateway', 'istio.io/rev': 'other' });
    await startEmbedded(settings);
    const before = await waitFor(names);
    expect(before.match(/DNS:[^.]+/g)).toEqual(['DNS:istiod', 'DNS:istiod-remote', 'DNS:istio-pilot']);

    await createService('istiod-1-31', { app: 'istiod', 'istio.io/rev': '1-31' });
    await expect.poll(names).toContain(`DNS:istiod-1-31.${istio}.svc`);
    await remove(`${services}/istiod-1-31`);
    await expect.poll(names).toBe(before);
  });

  test('is kept with no problem by an account that may not list Services', async () => {
    const { settings, istio, may } = await install({ controllers: { istiodTls: { revisions: ['canary'] } } });
    const roles = `/apis/rbac.authorization.k8s.io/v1/namespaces/${istio}/roles`;
    const [{ metadata, rules }] = (await cluster().admin.get(roles)).items;
    await patch(`${roles}/${metadata.name}`, { rules: rules.filter(({ resources }) => resources[0] !== 'services') });
    await expect.poll(() => may('list', 'services', { namespace: istio })).toBe(false);
    const ca = await startEmbedded(settings);
    const files = await changed(istio, 'istiod-tls', 'tls.crt');
    expect(new X509Certificate(files['tls.crt']).subjectAltName).toContain('istiod-canary');
    expect(await ca.text('/metrics')).not.toMatch(/topic="controllers.*"} 1/);
  });

  test('is replaced when its key does not match, when it is not a certificate, and when it is deleted', async () => {
    const { settings, istio } = await install();
    await startEmbedded(settings);
    let files = await changed(istio, 'istiod-tls', 'tls.crt');
    for (const [key, damage] of [
      ['tls.key', opensslKey()],
      ['tls.crt', 'nonsense'],
    ]) {
      await patch(secretPath(istio, 'istiod-tls'), { data: dataOf({ [key]: damage }) });
      files = await changed(istio, 'istiod-tls', key, damage);
      expect(new X509Certificate(files['tls.crt']).checkPrivateKey(createPrivateKey(files['tls.key']))).toBe(true);
    }
    await remove(secretPath(istio, 'istiod-tls'));
    await changed(istio, 'istiod-tls', 'tls.crt', files['tls.crt']);
  });
});

describe('Citadel secrets', () => {
  test('are made, renewed, remade and deleted with their account', async () => {
    const mesh = await install({
      controllers: { citadelSecrets: { enabled: true, enableNamespacesByDefault: false } },
    });
    const clock = movableClock();
    const ca = await startEmbedded(mesh.settings, { clock });
    const apps = await mesh.namespace('apps', managedBy(mesh.istio));
    const account = await cluster().serviceAccount(apps, 'web');
    const first = await changed(apps, 'istio.web', 'key.pem');
    const leaf = new X509Certificate(first['cert-chain.pem']);
    expect(leaf.subjectAltName).toBe(`URI:spiffe://cluster.local/ns/${apps}/sa/web`);
    expect(leaf.publicKey.asymmetricKeyDetails?.modulusLength).toBe(2048);
    expect(leaf.checkPrivateKey(createPrivateKey(first['key.pem']))).toBe(true);
    expect(first['root-cert.pem']).toBe(ca.roots());
    expect(opensslVerify(first['cert-chain.pem'], ca.roots())).toBe('OK');
    expect(await secret(apps, 'istio.web')).toMatchObject({
      type: 'istio.io/key-and-cert',
      metadata: {
        annotations: { 'istio.io/service-account.name': 'web' },
        ownerReferences: [{ kind: 'ServiceAccount', uid: account.metadata.uid }],
      },
    });

    clock.advance(13 * HOUR);
    const renewed = await changed(apps, 'istio.web', 'key.pem', first['key.pem']);
    await remove(secretPath(apps, 'istio.web'));
    await changed(apps, 'istio.web', 'key.pem', renewed['key.pem']);
    await remove(`/api/v1/namespaces/${apps}/serviceaccounts/web`);
    await expect.poll(() => secret(apps, 'istio.web')).toBeUndefined();
  });

  test('are backfilled when a namespace is enabled, and left as they are when it is disabled', async () => {
    const mesh = await install({ controllers: CITADEL });
    const [apps, witness] = [await mesh.namespace('apps'), await mesh.namespace('witness', managedBy(mesh.istio))];
    for (const namespace of [apps, witness]) await cluster().serviceAccount(namespace, 'web');
    const clock = movableClock();
    await startEmbedded(mesh.settings, { clock });
    const witnessed = await changed(witness, 'istio.web', 'key.pem');
    expect(await secret(apps, 'istio.web')).toBeUndefined();

    await label(apps, { 'ca.istio.io/override': 'true' });
    const backfilled = await changed(apps, 'istio.web', 'key.pem');
    await label(apps, { 'ca.istio.io/override': 'false' });
    // One watch delivers both changes, in order.
    const later = await mesh.namespace('later', managedBy(mesh.istio));
    await cluster().serviceAccount(later, 'web');
    await changed(later, 'istio.web', 'key.pem');

    await cluster().serviceAccount(apps, 'api');
    clock.advance(13 * HOUR);
    await changed(witness, 'istio.web', 'key.pem', witnessed['key.pem']);
    expect(await filesIn(apps, 'istio.web')).toEqual(backfilled);
    expect(await secret(apps, 'istio.api')).toBeUndefined();
  });

  test('catch up with accounts that were deleted or made anew while no replica ran', async () => {
    const mesh = await install({ controllers: CITADEL });
    const apps = await mesh.namespace('apps', managedBy(mesh.istio));
    const accounts = ['gone', 'reborn', 'steady'];
    for (const name of accounts) await cluster().serviceAccount(apps, name);
    const ca = await startEmbedded(mesh.settings);
    const [, reborn, steady] = await Promise.all(accounts.map((name) => changed(apps, `istio.${name}`, 'key.pem')));
    await ca.stop();
    for (const name of ['gone', 'reborn']) await remove(`/api/v1/namespaces/${apps}/serviceaccounts/${name}`);
    await cluster().serviceAccount(apps, 'reborn');

    await startEmbedded(mesh.settings);
    await changed(apps, 'istio.reborn', 'key.pem', reborn['key.pem']);
    await expect.poll(() => secret(apps, 'istio.gone')).toBeUndefined();
    expect(await filesIn(apps, 'istio.steady')).toEqual(steady);
  });

  test("never replace someone else's Secret of the same name", async () => {
    const mesh = await install({ controllers: CITADEL });
    const apps = await mesh.namespace('apps', managedBy(mesh.istio));
    await createSecret(apps, 'istio.web', { password: 'theirs' });
    await cluster().serviceAccount(apps, 'web');
    const ca = await startEmbedded(mesh.settings);
    await expect.poll(() => ca.text('/metrics')).toContain('topic="controllers.citadel-secrets"} 1');
    expect(await filesIn(apps, 'istio.web')).toEqual({ password: 'theirs' });
  });
});

test('the ConfigMaps and then the Secrets follow a planned rotation and an emergency', async () => {
  const mesh = await install({ controllers: CITADEL });
  const apps = await mesh.namespace('apps', managedBy(mesh.istio));
  await cluster().serviceAccount(apps, 'web');
  const clock = movableClock();
  const ca = await startEmbedded(mesh.settings, { clock });
  const core = await openTestCore(mesh.settings, { clock });
  const pemsOf = ({ roots }) => roots.map(({ pem }) => pem).join('');

  /** Waits until all have `roots`, and checks that the leaves are under `signer`. */
  async function follow(roots: string, signer: string) {
    for (const [namespace, name, chainKey, rootsKey] of [
      [mesh.istio, 'istiod-tls', 'tls.crt', 'ca.crt'],
      [apps, 'istio.web', 'cert-chain.pem', 'root-cert.pem'],
    ]) {
      await expect.poll(async () => (await filesIn(namespace, name))[rootsKey]).toBe(roots);
      const [leaf] = readCertificates((await filesIn(namespace, name))[chainKey]);
      expect(opensslVerify(leaf.pem, signer, ...at(clock()))).toBe('OK');
      const [published, issued] = [await configMap(namespace), await secret(namespace, name)];
      expect(published.data['root-cert.pem']).toBe(roots);
      // etcd numbers all writes in one sequence.
      expect(+published.metadata.resourceVersion).toBeLessThan(+issued.metadata.resourceVersion);
    }
  }

  const old = ca.roots();
  await follow(old, old);
  const next = pemsOf((await core.rotation.start()).record.other);
  await follow(old + next, old);

  clock.advance(2 * DAY);
  expect((await core.rotation.step()).took).toBe('switch');
  await follow(next + old, next);
  // A proxy that has read only the old root can still reach istiod.
  expect(opensslVerify((await filesIn(mesh.istio, 'istiod-tls'))['tls.crt'], old, ...at(clock()))).toBe('OK');

  clock.advance(2 * DAY);
  expect((await core.rotation.step()).took).toBe('finish');
  await follow(next, next);

  const { record } = await core.rotation.emergency((await requireRecord(core)).epoch, { keepNew: false });
  await follow(pemsOf(record.current), pemsOf(record.current));
  expect(opensslVerify((await filesIn(mesh.istio, 'istiod-tls'))['tls.crt'], next, ...at(clock()))).not.toBe('OK');

  // One that happens while no replica runs must not make the mesh look like someone else's.
  await ca.stop();
  const unseen = pemsOf((await core.rotation.emergency(record.epoch, { keepNew: false })).record.current);
  await startEmbedded(mesh.settings, { clock });
  await follow(unseen, unseen);
});

describe('the Lease', () => {
  test('passes on at once when its holder stops', async () => {
    const mesh = await install({ controllers: { leaseDuration: '2m' } });
    const first = await startEmbedded(mesh.settings);
    await waitFor(() => leads(first));
    const second = await startEmbedded({
      ...mesh.settings,
      controllers: { ...mesh.settings.controllers, leaseDuration: '10s' },
    });
    expect((await second.request()).id).toBe(WEB);
    expect(await leads(second)).toBe(false);

    await first.stop();
    const late = await mesh.namespace('late');
    await expect.poll(() => rootsIn(late)).toBe(second.roots());
  });

  test('lapses when its holder is killed, and signing does not wait for that', async () => {
    const mesh = await install({ controllers: { leaseDuration: '4s' } });
    const doomed = await startServer(writeConfig(mesh.settings));
    await waitFor(() => leads(doomed));
    const survivor = await startEmbedded(mesh.settings);
    await doomed.stop('SIGKILL');
    expect((await survivor.request()).id).toBe(WEB);
    const late = await mesh.namespace('late');
    await expect.poll(() => rootsIn(late)).toBe(survivor.roots());
  });

  test('is given up while the API server is down, signing goes on, and the controllers come back with it', async () => {
    const mesh = await install({ controllers: { leaseDuration: '4s' } });
    const replicas = await Promise.all([startEmbedded(mesh.settings), startEmbedded(mesh.settings)]);
    const leaders = async () => (await Promise.all(replicas.map(leads))).filter(Boolean).length;
    const before = await changed(mesh.istio, 'istiod-tls', 'tls.crt');
    for (const replica of replicas) await replica.request();

    await cluster().stopApiServer();
    await expect.poll(leaders).toBe(0);
    for (const replica of replicas) {
      expect((await replica.request()).id).toBe(WEB);
      expect((await replica.get('/readyz')).status).toBe(200);
    }

    await cluster().startApiServer();
    const late = await mesh.namespace('late');
    await expect.poll(() => rootsIn(late), { timeout: 120_000 }).toBe(replicas[0].roots());
    await expect.poll(leaders).toBe(1);
    expect(await filesIn(mesh.istio, 'istiod-tls')).toEqual(before);
  });
});
