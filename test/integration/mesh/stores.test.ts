import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { kubernetesKeyStore } from '../../../keystores/kubernetes.js';
import { connect } from '../../../src/kubernetes/cluster.js';
import { fromKubeconfigFile } from '../../../src/kubernetes/kubeconfig.js';
import { list } from '../../../src/kubernetes/list.js';
import { secretPath, secretsPath } from '../../../src/kubernetes/secrets.js';
import { SECOND } from '../../../src/runtime/time.js';
import { kubernetesStore } from '../../../src/store/kubernetes-store.js';
import { API, admin, adminJson, castellan, startServer, WEB, writeConfig } from '../../support/castellan.js';
import { scratch } from '../../support/directory.js';
import { startEmbedded } from '../../support/embedded.js';
import { keyStoreContract } from '../../support/keystore-contract.js';
import { mustRun } from '../../support/process.js';
import { fromRelease } from '../../support/programs.js';
import { testScheduler } from '../../support/scheduler.js';
import { storeContract } from '../../support/store-contract.js';
import { useMeshes } from './mesh.js';

const { cluster, install, remove } = useMeshes();
let release;
let client;

const clientOf = async (kubeconfig: string, namespace?: string) =>
  connect(await fromKubeconfigFile(kubeconfig), { timeout: 60_000, clock: Date.now, namespace });
const secretsOf = (namespace: string, type: string) =>
  list(cluster().admin, secretsPath(namespace), { query: { fieldSelector: `type=${type}` } });

beforeAll(async () => {
  release = await install();
  client = await clientOf(release.kubeconfig);
  return client.close;
});

storeContract('Kubernetes', async () => {
  await remove(secretsPath(release.own));
  return async () => kubernetesStore(client);
});
keyStoreContract('Kubernetes', () => kubernetesKeyStore(client), { imports: true });

describe('the Kubernetes store', () => {
  test.each(['', '0'])('does not take version %j as leave to overwrite', async (version) => {
    const store = kubernetesStore(client);
    await store.put('guarded', 'a', 'first');
    expect(await store.put('guarded', 'a', 'second', version)).toBeUndefined();
    expect(await store.delete('guarded', 'a', version)).toBe(false);
    expect((await store.get('guarded', 'a'))?.value).toBe('first');
  });

  test('refuses a record that a Secret cannot hold', async () => {
    await expect(kubernetesStore(client).put('large', 'a', 'x'.repeat(2 ** 20))).rejects.toThrow('1 MiB');
  });

  test('fails, and does not seem empty, where it may not read', async () => {
    const elsewhere = await clientOf(release.kubeconfig, 'default');
    await expect(kubernetesStore(elsewhere).get('authority', 'state')).rejects.toThrow('forbidden');
    await expect(kubernetesKeyStore(elsewhere).check?.()).rejects.toThrow('cannot create resource "secrets"');
    elsewhere.close();
  });

  test('names a namespace that does not exist', async () => {
    const nowhere = await clientOf(cluster().kubeconfig, 'nowhere');
    await expect(kubernetesStore(nowhere).put('token', 'a', '1')).rejects.toThrow('"nowhere" not found');
    nowhere.close();
  });
});

describe('a CA that lives in Secrets', () => {
  test('has one root and one key when replicas race on the first start', async () => {
    const { settings, own } = await install();
    const replicas = await Promise.all([1, 2, 3].map(() => startEmbedded(settings)));
    expect(new Set(replicas.map((replica) => replica.roots())).size).toBe(1);
    expect(await secretsOf(own, 'castellan/key')).toHaveLength(1);
    for (const replica of replicas) {
      expect((await replica.request({ token: 'web-token', roots: replicas[0].roots() })).id).toBe(WEB);
    }
  });

  test('makes no new root when its key has gone', async () => {
    const { settings, own } = await install();
    await (await startEmbedded(settings)).stop();
    const [{ metadata }] = await secretsOf(own, 'castellan/key');
    await remove(secretPath(own, metadata.name));
    await expect(startEmbedded(settings)).rejects.toThrow(`Secret ${own}/${metadata.name}; restore it`);
    expect(await secretsOf(own, 'castellan/key')).toEqual([]);
  });

  test("runs the chart's CronJob and the admin commands, and says that it has no ledger", async () => {
    const { settings, find } = await install({ verifiers: [{ type: 'join-token' }], rotation: { maxAge: '1s' } });
    const ca = await startEmbedded(settings);
    const config = writeConfig(settings);
    const token = await admin(config, 'token', 'create', '--id', WEB);
    expect(await adminJson(config, 'token', 'list')).toHaveLength(1);
    expect(token).not.toBe('');
    expect((await adminJson(config, 'check')).ok).toBe(true);
    expect(await castellan(['certs', 'show', '01', '--config', config])).toMatchObject({
      code: 2,
      stderr: expect.stringContaining('keeps no ledger'),
    });

    const [{ args }] = find('CronJob').spec.jobTemplate.spec.template.spec.containers;
    expect(await adminJson(config, ...args)).toMatchObject({ took: 'start', phase: 'publishing' });
    await expect.poll(() => ca.roots().match(/BEGIN/g)).toHaveLength(2);
  });
});

describe('the summary of holders', () => {
  async function listed(config: string) {
    const { code, stdout, stderr } = await castellan(['certs', 'list', '--json', '--config', config]);
    expect(code, stderr).toBe(0);
    return { ids: JSON.parse(stdout).map(({ id }) => id), notes: stderr };
  }

  test('tells who holds a certificate across replicas and restarts, with no write per certificate', async () => {
    const { settings } = await install();
    const start = () =>
      startEmbedded({ ...settings, controllers: {} }, { scheduler: testScheduler({ timers: false }) });
    const [a, b] = [await start(), await start()];
    const writes = () => a.metric('castellan_kubernetes_requests_total{method="PUT",resource="secrets",code="200"}');
    await a.request();
    await a.tick();
    const before = await writes();
    expect(before).toBeGreaterThan(0);
    for (let n = 0; n < 10; n++) await a.request();
    expect(await writes()).toBe(before);
    await a.tick(10 * SECOND);
    expect(await writes()).toBe(before + 1);

    await b.request({ token: 'api-token' });
    await b.stop();
    await start();
    const config = writeConfig(settings);
    const { stdout, stderr } = await castellan(['certs', 'list', '--config', config]);
    expect(stdout).toMatch(new RegExp(`^ID .*ROOT\\n${API} .* signing: .*Root.*\\n${WEB} .*\\n$`));
    expect(stderr).toMatch(/^Note: this store keeps no ledger.*\nNote: certificates issued after .*\n$/);
    const status = await admin(config, 'rotate', 'start');
    expect(status).toMatch(new RegExp(`^Waits for +${WEB}: until`, 'm'));
    expect(status).toMatch(/^Identities +2 under the signing root.*\nCoverage +this store keeps no ledger/m);
  });

  test('hinders neither the release at 81852a1 nor a backup or a migration, and admits what it missed', async () => {
    const bin = await fromRelease('81852a1');
    const released = (...args: string[]) => mustRun(process.execPath, [bin, ...args]);
    async function newStore() {
      const { store, keystore, kubernetes } = (await install()).settings;
      return writeConfig({ store, keystore, kubernetes });
    }
    const config = await newStore();
    const current = await startServer(config);
    await current.request({ token: 'web-token', ttl: 600 * SECOND });
    await current.stop();
    const old = await startServer(config, undefined, bin);
    await old.request({ token: 'api-token' });
    await old.stop();
    expect(old.log().filter(({ level }) => level === 'error')).toEqual([]);
    const missed = expect.stringContaining('it may lack certificates that no replica reported');
    expect(await listed(config)).toEqual({ ids: [WEB], notes: missed });

    // The release carries every kind that it does not know. This build leaves the summary behind.
    const [file, restored, migrated] = [join(scratch(), 'ca.backup'), await newStore(), writeConfig()];
    await released('backup', '--config', config, '--out', file);
    await admin(restored, 'restore', '--from', file);
    expect(await listed(restored)).toEqual({ ids: [], notes: missed });
    await admin(migrated, 'migrate', '--from', config);
    const byRelease = await newStore();
    await released('restore', '--config', byRelease, '--from', file);
    expect(await listed(byRelease)).toEqual({ ids: [WEB], notes: missed });
    expect(await admin(migrated, 'bundle')).toBe(await admin(config, 'bundle'));
  });
});
