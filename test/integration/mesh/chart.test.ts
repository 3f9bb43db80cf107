import { readdirSync, readFileSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { loadConfig } from '../../../src/config/load.js';
import { VERSION } from '../../../src/runtime/package.js';
import { admin, BIN, startServer, writeConfig } from '../../support/castellan.js';
import {
  asPod,
  CHART,
  helm,
  installChart,
  releasedChart,
  renderChart,
  valuesFile,
  yamlIn,
} from '../../support/chart.js';
import { scratch } from '../../support/directory.js';
import { startEmbedded } from '../../support/embedded.js';
import { run, waitFor } from '../../support/process.js';
import { REVIEWS, useMeshes } from './mesh.js';

const { cluster, install, rootsIn, secret } = useMeshes();
const [{ backup }, adminSettings] = yamlIn('guides/kubernetes-backup.md');

const istioValues = (name: string) => parse(readFileSync(join(CHART, '../../istio', name), 'utf8'));
const podsOf = ({ objects }) => objects.flatMap(({ spec }) => spec?.template ?? spec?.jobTemplate?.spec.template ?? []);
const containersOf = (chart) =>
  podsOf(chart).flatMap(({ spec }) => [...(spec.initContainers ?? []), ...spec.containers]);

describe('the chart', () => {
  test("passes Helm's lint, and is for this version", async () => {
    expect(await helm('lint', '--strict', CHART)).toContain('0 chart(s) failed');
    expect(parse(readFileSync(join(CHART, 'Chart.yaml'), 'utf8')).appVersion).toBe(VERSION);
  });

  test("with its defaults serves a pod and ztunnel under the name in Istio's values, with no TokenReview", async () => {
    const { settings } = await installChart(cluster());
    const web = await cluster().pod('demo', 'web');
    const ztunnel = await cluster().pod('istio-system', 'ztunnel');
    const ca = await startEmbedded(settings);
    await expect.poll(() => rootsIn('demo')).toBe(ca.roots());

    const address = istioValues('istiod.yaml').global.caAddress;
    expect(istioValues('ztunnel.yaml').caAddress).toBe(address);
    const [serverName, port] = address.split(':');
    const service = await cluster().admin.get('/api/v1/namespaces/castellan-system/services/castellan');
    expect(service.spec.ports).toMatchObject([{ port: Number(port) }]);
    const id = 'spiffe://cluster.local/ns/demo/sa/web';
    const call = { serverName, roots: await rootsIn('demo'), headers: { clusterid: 'Kubernetes' } };
    expect((await ca.request({ ...call, token: web.token })).id).toBe(id);
    expect((await ca.request({ ...call, token: ztunnel.token, impersonate: id })).id).toBe(id);

    await expect.poll(() => secret('istio-system', 'istiod-tls')).toBeDefined();
    const metrics = await ca.text('/metrics');
    expect(metrics).toMatch(/^castellan_kubernetes_requests_total/m);
    expect(metrics).not.toMatch(/code="403"|tokenreviews/);
  });

  test('with a CPU limit runs workers that share one root and one Lease, which passes on when its holder dies', async () => {
    const config = { verifiers: [{ type: 'kubernetes' }], controllers: { leaseDuration: '2s' } };
    const { settings, istio, own, namespace, may } = await install(config, { resources: { limits: { cpu: 2 } } });
    const { token } = await cluster().pod(istio, 'web');
    const ca = await startServer(writeConfig(settings));
    expect(await ca.metric('castellan_workers')).toBe(2);
    const roots = await ca.text('/bundle.pem');
    await expect.poll(() => rootsIn(istio)).toBe(roots);
    await expect.poll(() => secret(istio, 'istiod-tls')).toBeDefined();
    for (let connection = 0; connection < 4; connection++) await ca.request({ token, roots });
    expect(await ca.metric(REVIEWS)).toBeUndefined();
    expect(await may('get', 'pods', { namespace: own })).toBe(false);
    await expect.poll(() => ca.metric('castellan_controllers_leader')).toBe(1);

    const leader = ca.log().findLast(({ msg }) => msg === 'leading the controllers').worker;
    const { pid } = ca.log().find(({ msg, worker }) => msg === 'a worker is ready' && worker === leader);
    process.kill(pid, 'SIGKILL');
    const later = await namespace('later');
    await expect.poll(() => rootsIn(later)).toBe(roots);
    await ca.stop();
  });

  test('by default gives its account nothing beyond its job', async () => {
    const { may } = await installChart(cluster());
    const forbidden = [
      ['get', 'secrets', { namespace: 'demo' }],
      ['create', 'secrets', { namespace: 'demo' }],
      ['list', 'secrets', { namespace: 'istio-system' }],
      ['update', 'secrets', { namespace: 'istio-system', name: 'cacerts' }],
      ['get', 'configmaps', { namespace: 'istio-system', name: 'istio' }],
      ['update', 'configmaps', { namespace: 'kube-system', name: 'coredns' }],
      ['delete', 'configmaps', { namespace: 'demo', name: 'istio-ca-root-cert' }],
      ['create', 'pods', { namespace: 'demo' }],
      ['get', 'serviceaccounts', { namespace: 'demo' }],
      ['update', 'leases', { group: 'coordination.k8s.io', namespace: 'castellan-system', name: 'other' }],
    ] as const;
    for (const [verb, resource, scope] of forbidden) {
      expect(await may(verb, resource, scope), `${verb} ${resource}`).toBe(false);
    }
  });

  test('grants nothing when nothing in Kubernetes is used', async () => {
    const config = {
      store: { type: 'postgres', url: { env: 'DATABASE_URL' } },
      keystore: { type: 'aws-kms' },
      verifiers: [{ type: 'join-token' }],
      controllers: null,
    };
    const chart = await renderChart({ values: { config, importIstio: { enabled: false } } });
    expect(chart.objects.filter(({ kind }) => kind.includes('Role'))).toEqual([]);
    expect(chart.find('Deployment').spec.template.spec.initContainers).toBeUndefined();
    expect(loadConfig(chart.config).store.type).toBe('postgres');
  });

  test('has pods that the restricted Pod Security level admits, with read-only roots', async () => {
    await cluster().namespace('strict', { 'pod-security.kubernetes.io/enforce': 'restricted' });
    const chart = await installChart(cluster(), { namespace: 'strict', values: { backup } });
    for (const { metadata, spec } of podsOf(chart)) {
      const body = { metadata: { ...metadata, generateName: 'castellan-' }, spec };
      await cluster().admin.request('POST', '/api/v1/namespaces/strict/pods', { body });
    }
    expect(containersOf(chart).map(({ securityContext }) => securityContext.readOnlyRootFilesystem)).toEqual(
      Array(4).fill(true),
    );

    // The job's pod serves nothing, so no Service and no budget may count it.
    const selectors = [
      chart.find('Service').spec.selector,
      chart.find('PodDisruptionBudget').spec.selector.matchLabels,
    ];
    for (const selector of selectors) {
      const labelSelector = Object.entries(selector)
        .map((pair) => pair.join('='))
        .join();
      const { items } = await cluster().admin.get('/api/v1/namespaces/strict/pods', { query: { labelSelector } });
      expect(items.map(({ spec }) => spec.containers[0].args)).toEqual([['serve']]);
    }
  });

  test('carries any setting, environment and volumes to every container, and the API server accepts it', async () => {
    const open = { type: 'object', 'x-kubernetes-preserve-unknown-fields': true };
    const definition = {
      apiVersion: 'apiextensions.k8s.io/v1',
      kind: 'CustomResourceDefinition',
      metadata: { name: 'servicemonitors.monitoring.coreos.com' },
      spec: {
        group: 'monitoring.coreos.com',
        scope: 'Namespaced',
        names: { kind: 'ServiceMonitor', plural: 'servicemonitors' },
        versions: [{ name: 'v1', served: true, storage: true, schema: { openAPIV3Schema: open } }],
      },
    };
    await cluster().kubectl(['apply', '-f', '-'], stringify(definition));
    await cluster().kubectl([
      'wait',
      '--for=condition=Established',
      '--timeout=120s',
      `crd/${definition.metadata.name}`,
    ]);

    const values = {
      config: {
        server: { names: ['ca.example.test'] },
        limits: { queue: 2_000_000 },
        authority: { mode: 'intermediate', directory: '/etc/cacerts', passphrase: 'a: {{ b }}\n#c' },
        verifiers: [{ type: 'kubernetes', mode: 'local', remoteSecrets: { namespace: 'istio-system' } }],
      },
      env: [{ name: 'EXTRA', value: '1' }],
      envFrom: [{ secretRef: { name: 'extra' } }],
      volumes: [{ name: 'cacerts', secret: { secretName: 'cacerts' } }],
      volumeMounts: [{ name: 'cacerts', mountPath: '/etc/cacerts' }],
      tolerations: [{ operator: 'Exists' }],
      nodeSelector: { pool: 'system' },
      image: { tag: 2 },
      ipv6: true,
      commonLabels: { team: 'mesh' },
      dashboard: { enabled: true },
      networkPolicy: yamlIn('reference/helm-chart.md').find((block) => block.networkPolicy).networkPolicy,
      serviceMonitor: { enabled: true, labels: { release: 'prometheus' } },
      rbac: { extraRules: [{ apiGroups: [''], resources: ['nodes'], verbs: ['get'] }] },
    };
    const chart = await installChart(cluster(), { namespace: 'custom', values });
    const config = loadConfig(chart.config);
    expect(config.server.names).toContain('ca.example.test');
    expect(config.server.listen).toEqual({ host: '::', port: 15012 });
    expect(config.limits.queue).toBe(2_000_000);
    expect(chart.config.authority).toEqual(values.config.authority);
    for (const { env, envFrom, volumeMounts, image } of containersOf(chart)) {
      expect([env.at(-1), envFrom, volumeMounts.at(-1)]).toEqual([
        values.env[0],
        values.envFrom,
        values.volumeMounts[0],
      ]);
      expect(image).toBe('castellan:2');
    }
    await expect.poll(() => chart.may('get', 'nodes')).toBe(true);
    await expect.poll(() => chart.may('watch', 'serviceaccounts')).toBe(true);
    await expect.poll(() => chart.may('watch', 'secrets', { namespace: 'istio-system' })).toBe(true);

    const { selector, endpoints } = chart.find('ServiceMonitor').spec;
    const scraped = chart.objects.find(({ metadata }) => metadata.name === 'castellan-http');
    expect(scraped.metadata.labels).toMatchObject(selector.matchLabels);
    expect(scraped.spec.ports[0].name).toBe(endpoints[0].port);
  });

  test('leaves rotation to the CronJob or, without one, to the replicas', async () => {
    expect((await renderChart()).config.rotation.auto).toBe(false);
    const without = await renderChart({ values: { rotate: { enabled: false } } });
    expect([without.config.rotation.auto, without.find('CronJob')]).toEqual([true, undefined]);
  });

  test.each([
    [{ config: { store: { type: 'sqlite' } } }, 'persistent volume'],
    [{ config: { store: { type: 'sqlite' }, dataDir: '/data' } }, 'replicas: 1'],
    [{ config: { server: { listen: '0.0.0.0:1' } } }, 'set service.port'],
  ])('refuses %j', async (values, message) => {
    await expect(renderChart({ values })).rejects.toThrow(message);
  });
});

describe('the CA', () => {
  test('outlives an upgrade from the released chart, an uninstall and a reinstall', async () => {
    const namespace = 'lifecycle';
    await cluster().namespace(namespace);
    const values = { config: { controllers: null }, importIstio: { enabled: false } };
    const release = (command: string, ...args: string[]) =>
      helm(command, 'castellan', ...args, '--namespace', namespace, '--kubeconfig', cluster().kubeconfig);
    const { token } = await cluster().pod(namespace, 'web');
    async function rootsOfNewPod({ reviewsPerCertificate = 0 } = {}) {
      const { data } = await cluster().admin.get(`/api/v1/namespaces/${namespace}/configmaps/castellan`);
      const { settings } = await asPod(cluster(), namespace, parse(data['castellan.yaml']));
      // The authorizer learns of roles a moment after they are stored.
      const ca = await waitFor(() => startEmbedded(settings));
      await expect
        .poll(async () => {
          const before = (await ca.metric(REVIEWS)) ?? 0;
          await ca.request({ token });
          return ((await ca.metric(REVIEWS)) ?? 0) - before;
        })
        .toBe(reviewsPerCertificate);
      await ca.stop();
      return ca.roots();
    }

    await release('install', await releasedChart(), '--values', valuesFile(values));
    const roots = await rootsOfNewPod({ reviewsPerCertificate: 1 });
    // With --reuse-values, the templates get none of the defaults that are new since.
    await release('upgrade', CHART, '--reuse-values', '--set', 'commonLabels.team=mesh,networkPolicy.enabled=true');
    expect(await cluster().kubectl(['get', 'deploy,netpol', '-n', namespace, '-l', 'team=mesh', '-o', 'name'])).toBe(
      'deployment.apps/castellan\nnetworkpolicy.networking.k8s.io/castellan\n',
    );
    expect(await rootsOfNewPod()).toBe(roots);
    const withBackup = [CHART, '--values', valuesFile({ backup })];
    await expect(release('upgrade', ...withBackup, '--reuse-values')).rejects.toThrow('--reset-then-reuse-values');
    await release('upgrade', ...withBackup, '--reset-then-reuse-values');

    await release('uninstall');
    expect(await cluster().kubectl(['get', 'deploy,cronjob,role', '-n', namespace, '-o', 'name'])).toBe('');
    await release('install', CHART, '--values', valuesFile(values));
    expect(await rootsOfNewPod()).toBe(roots);
  });

  test('outlives a prune, since nothing that the pods write is marked as part of the release', async () => {
    const { settings, own, istio, text } = await install();
    const ca = await startEmbedded(settings);
    await expect.poll(() => secret(istio, 'istiod-tls')).toBeDefined();
    await expect.poll(() => rootsIn(istio)).toBe(ca.roots());
    await ca.stop();

    const labels = { 'app.kubernetes.io/instance': 'castellan' };
    const allThatIsLeft = { apiVersion: 'v1', kind: 'ConfigMap', metadata: { name: 'left', labels } };
    const kinds = ['core/v1/Secret', 'core/v1/ConfigMap', 'core/v1/ServiceAccount', 'apps/v1/Deployment'];
    const prune = [
      '--prune',
      '-l',
      'app.kubernetes.io/instance=castellan',
      ...kinds.map((kind) => `--prune-allowlist=${kind}`),
    ];
    // kubectl prunes only what it has applied on the client side.
    await cluster().kubectl(['apply', '-f', '-'], text);
    const pruned = await cluster().kubectl(['apply', '-n', own, ...prune, '-f', '-'], stringify(allThatIsLeft));
    expect(pruned).toContain('deployment.apps/castellan pruned');

    // Argo CD and Flux go by labels and annotations of their own, and the garbage collector by owners.
    for (const namespace of [own, istio]) {
      const { items } = JSON.parse(await cluster().kubectl(['get', 'secrets', '-n', namespace, '-o', 'json']));
      expect(items).not.toEqual([]);
      for (const { metadata } of items) {
        expect(metadata.ownerReferences).toBeUndefined();
        expect(Object.keys({ ...metadata.labels, ...metadata.annotations }).join()).not.toMatch(
          /instance|argo|flux|helm/,
        );
      }
    }
    await cluster().kubectl(['apply', '-f', '-'], text);
    const again = await asPod(cluster(), own, settings);
    expect((await startEmbedded(again.settings)).roots()).toBe(ca.roots());
  });

  test("comes back from the backup job's file after its Secrets are lost, and from nothing else", async () => {
    const { settings, own, istio, find } = await install({}, { backup: { ...backup, keep: 2 } });
    const [job] = find('CronJob', 'castellan-backup').spec.jobTemplate.spec.template.spec.containers;
    const old = (year: number) => `castellan-${own}-${year}0101T000000Z.backup`;
    const [abandoned, others] = [`${old(2003)}.1.partial`, ['castellan-other-20000101T000000Z.backup', 'notes']];
    const before = [old(2001), old(2002), abandoned, ...others];
    const volume = scratch(Object.fromEntries(before.map((name) => [name, ''])));
    utimesSync(join(volume, abandoned), 0, 0);
    const secrets = scratch({ passphrase: 'correct horse\n' });

    function runJob() {
      const mount = job.volumeMounts.find(({ name }) => name === 'backup-passphrase').mountPath;
      const [shell, flags, script] = job.command;
      const prelude = `castellan() { "${process.execPath}" "${BIN}" "$@"; }\n`;
      const env = { PATH: process.env.PATH, CASTELLAN_CONFIG: writeConfig(settings) };
      return run(shell, [flags, prelude + script.replace(mount, secrets)], { cwd: volume, env });
    }
    expect(await runJob()).toMatchObject({ code: 1, stderr: expect.stringContaining('there is no CA in the store') });
    expect(readdirSync(volume).sort()).toEqual(before.toSorted());

    const ca = await startEmbedded(settings);
    await expect.poll(() => rootsIn(istio)).toBe(ca.roots());
    const { code, stdout } = await runJob();
    const [, file] = /^File +(\S+) \(encrypted\)/.exec(stdout);
    expect([code, readdirSync(volume).sort()]).toEqual([0, [old(2002), file, ...others].sort()]);
    await ca.stop();

    await cluster().kubectl(['delete', 'secrets', '--all', '-n', own]);
    await expect(startEmbedded(settings)).rejects.toThrow('this is not a first start');
    const config = writeConfig({ ...adminSettings, kubernetes: { kubeconfig: cluster().kubeconfig, namespace: own } });
    await admin(config, 'restore', '--from', join(volume, file), '--passphrase-file', join(secrets, 'passphrase'));
    expect((await startEmbedded(settings)).roots()).toBe(ca.roots());
  });
});
