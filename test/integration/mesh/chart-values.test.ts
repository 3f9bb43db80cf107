import { cpSync, readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { loadConfig } from '../../../src/config/load.js';
import { VERSION } from '../../../src/runtime/package.js';
import { CHART, helm, releasedChart, renderChart, valuesFile, yamlIn } from '../../support/chart.js';
import { scratch } from '../../support/directory.js';
import { ALERTS } from '../../support/prometheus.js';

// What needs only Helm. chart.test.ts has what needs an API server.

const render = (set: string) => helm('template', 'castellan', CHART, '--set', set);

describe('the values schema', () => {
  test.each([
    ['config.trustdomain=example.test', /\/config'.*'trustdomain' not allowed/],
    ['serviceMonitor.enable=true', /\/serviceMonitor'.*'enable' not allowed/],
    ['replicaCount=3', /'replicaCount' not allowed/],
    ['replicas=two', /\/replicas'.*'two' does not match/],
    ['rotate.enabled=no', /\/rotate\/enabled'.*want boolean/],
    ['config.store.type=postgresql', /must be one of 'sqlite', 'postgres', 'kubernetes'/],
    ['config.store.type=postgres', /missing property 'url'/],
    ['config.certificates.maxTtl=24', /\/maxTtl'.*got number/],
    ['config.authority.directory=/etc/cacerts', /\/directory'.*want null/],
    ['config.verifiers[0].type=kubernetes,config.verifiers[0].audience=a', /verifiers\/0'.*'audience' not allowed/],
    ['image.digest=0123abcd', /\/digest'.*does not match/],
    ['commonLabels.cost=12', /\/cost'.*want string/],
    // In a list, an empty key may be what was meant to limit callers.
    ['config.verifiers[0].type=kubernetes,config.verifiers[0].namespaces=null', /\/namespaces'.*got null/],
  ])('refuses --set %s', async (set, message) => {
    await expect(render(set)).rejects.toThrow(message);
  });
});

describe('values that worked with the released chart', () => {
  let released: string;
  beforeAll(async () => {
    released = await releasedChart();
  });

  const loose = {
    'x-anchors': { pool: 'system' },
    image: { tag: 2, pullPolicy: 'Always' },
    replicas: '3',
    service: { port: '443', annotations: null },
    disruptionBudget: { enabled: 'true', maxUnavailable: '50%' },
    rotate: { suspend: 'false' },
    importIstio: { enabled: 0 },
    resources: { limits: { 'ephemeral-storage': '1Gi', memory: null } },
    podSecurityContext: { runAsUser: null, supplementalGroups: [5] },
    priorityClassName: null,
    tolerations: {},
    affinity: null,
    env: null,
  };
  const emptyKeys = {
    config: {
      server: { names: [] },
      controllers: null,
      limits: null,
      authority: { mode: null, create: false, directory: null },
      keystore: { region: null },
    },
  };
  const settings = {
    config: {
      store: { type: 'postgres', url: { env: 'DATABASE_URL' } },
      keystore: { type: 'aws-kms', region: 'eu-west-1' },
      server: { workers: 'auto' },
      limits: { rate: 0.5, queue: 2_000_000 },
      authority: { next: { mode: 'intermediate', directory: '/etc/next', passphrase: { file: '/etc/passphrase' } } },
      verifiers: [
        { type: 'kubernetes', remoteSecrets: {} },
        { type: 'oidc', issuer: 'https://id.example.test', audiences: ['ca'], subjects: ['*'], claims: { n: [1] } },
      ],
      policy: [{ id: 'spiffe://cluster.local/vm/*', maxTtl: '1h' }],
    },
  };

  test.each(Object.entries({ defaults: {}, loose, emptyKeys, settings }))(
    'give the same pods, Services and settings, but for local mode: %s',
    async (_, values) => {
      const [before, now] = [await renderChart({ values, chart: released }), await renderChart({ values })];
      const essentials = ({ find }) => {
        const { replicas, selector, template } = find('Deployment').spec;
        return [
          replicas,
          selector,
          template.metadata.labels,
          template.spec,
          find('Service'),
          find('CronJob').spec.suspend,
        ];
      };
      expect(essentials(now)).toEqual(essentials(before));
      for (const verifier of before.config.verifiers) if (verifier.type === 'kubernetes') verifier.mode = 'local';
      const directory = scratch({ before: stringify(before.config), now: stringify(now.config) });
      const loaded = (name: string) => JSON.stringify(loadConfig(join(directory, name)));
      expect(loaded('now')).toBe(loaded('before'));
    },
  );

  test("may have any section's contents commented out", async () => {
    const empty = { server: null, rotation: null, kubernetes: null, authority: null };
    const { config } = await renderChart({ values: { config: empty } });
    expect(config).toEqual((await renderChart()).config);
  });

  test('render in a subchart, with `global` and a condition, where a typo is still refused', async () => {
    const dependencies = [{ name: 'castellan', version: '*', condition: 'castellan.enabled' }];
    const chart = scratch({
      'Chart.yaml': stringify({ apiVersion: 'v2', name: 'platform', version: '1.0.0', dependencies }),
      'values.yaml': stringify({ global: { region: 'eu' }, castellan: { enabled: true, ...loose, ...emptyKeys } }),
    });
    cpSync(CHART, join(chart, 'charts/castellan'), { recursive: true });
    expect((await renderChart({ chart })).find('Deployment').spec.replicas).toBe(3);
    const values = { castellan: { config: { trustdomain: 'example.test' } } };
    await expect(renderChart({ chart, values })).rejects.toThrow("'trustdomain' not allowed");
  });
});

const [{ backup }] = yamlIn('guides/kubernetes-backup.md');
const on = { enabled: true };
const EVERYTHING = { backup, serviceMonitor: on, prometheusRule: on, dashboard: on, networkPolicy: on };
const podOf = ({ spec }) => spec?.template ?? spec?.jobTemplate?.spec.template;

test('remoteClusters turns the root ConfigMap on, and so has its permissions', async () => {
  const controllers = { rootConfigMap: { enabled: null, remoteClusters: true } };
  const [implied, byDefault] = [await renderChart({ values: { config: { controllers } } }), await renderChart()];
  expect(implied.find('ClusterRole').rules).toEqual(byDefault.find('ClusterRole').rules);
});

test('mode: token-review is kept, and has none of the permissions of local mode', async () => {
  const verifiers = [{ type: 'kubernetes', mode: 'token-review' }, { type: 'join-token' }];
  const values = { config: { verifiers, controllers: null }, importIstio: { enabled: false } };
  const { config, find } = await renderChart({ values });
  expect(config.verifiers).toEqual(verifiers);
  expect(find('ClusterRole').rules.map(({ resources }) => resources)).toEqual([['tokenreviews']]);
});

describe('workers', () => {
  test.each([
    [{}, 1],
    [{ memory: '64Gi' }, 1],
    [{ cpu: '2' }, 2],
    [{ cpu: 2 }, 2],
    [{ cpu: 0.5 }, 1],
    [{ cpu: '1500m' }, 1],
    [{ cpu: '3000m' }, 3],
    [{ cpu: 64 }, 3],
    [{ cpu: 64, memory: '64Mi' }, 1],
    [{ cpu: 64, memory: '579M' }, 1],
    [{ cpu: 64, memory: '580e6' }, 2],
    [{ cpu: 64, memory: '1.5Gi' }, 6],
    [{ cpu: 64, memory: 2 ** 31 }, 8],
    [{ cpu: 384, memory: null }, 256],
  ])('with the limits %j are %i', async (limits, workers) => {
    const { config } = await renderChart({ values: { resources: { limits } } });
    expect(loadConfig(config).server.workers).toBe(workers);
  });

  test('are one without resources, and a limit that is no quantity is refused', async () => {
    expect(loadConfig((await renderChart({ values: { resources: null } })).config).server.workers).toBe(1);
    await expect(render('resources.limits.memory=1GB')).rejects.toThrow('resources.limits.memory is 1GB, which is not');
  });

  test.each([1, 8, 'auto'])('stay at config.server.workers: %s', async (workers) => {
    const values = { resources: { limits: { cpu: 2 } }, config: { server: { workers } } };
    expect((await renderChart({ values })).config.server.workers).toBe(workers);
  });

  test('that the memory limit cannot hold are mentioned in the notes', async () => {
    const notes = async (cpu: number, config = {}) => {
      const values = valuesFile({ resources: { limits: { cpu } }, config });
      return (await helm('install', 'castellan', CHART, '--dry-run=client', '--values', values)).split('NOTES:')[1];
    };
    expect(await notes(4)).toMatch(/runs 3 of the 4 workers.*resources.limits.memory to 1080M/s);
    expect([await notes(3), await notes(4, { server: { workers: 4 } })]).toEqual([undefined, undefined]);
  });
});

describe('the optional parts', () => {
  test('are off by default', async () => {
    const { objects } = await renderChart();
    const optional = /^(ServiceMonitor|PrometheusRule|NetworkPolicy)|-(backup|dashboard)$/;
    expect(objects.filter(({ kind, metadata }) => optional.test(`${kind}/${metadata.name}`))).toEqual([]);
  });

  test('carry the alerts and the dashboard unchanged, from a packaged chart too', async () => {
    const directory = scratch();
    await helm('package', CHART, '--destination', directory);
    const values = { prometheusRule: { ...on, labels: { release: 'prometheus' } }, dashboard: on };
    const { find } = await renderChart({ values, chart: join(directory, readdirSync(directory)[0]) });
    expect(find('PrometheusRule').spec).toEqual(parse(readFileSync(ALERTS, 'utf8')));
    expect(find('PrometheusRule').metadata.labels.release).toBe('prometheus');
    const { metadata, data } = find('ConfigMap', 'castellan-dashboard');
    expect(metadata.labels.grafana_dashboard).toBe('1');
    expect(data['castellan.json']).toBe(readFileSync('deploy/grafana/dashboard.json', 'utf8'));
  });

  test('put the digest on every image, and common labels and annotations on everything but selectors', async () => {
    const digest = `sha256:${'ab'.repeat(32)}`;
    const commonLabels = { team: 'true', 'app.kubernetes.io/name': 'other', 'sidecar.istio.io/inject': 'true' };
    const commonAnnotations = { note: 'a: {{ b }}\n#c' };
    const values = { ...EVERYTHING, image: { digest }, commonLabels, commonAnnotations };
    const [plain, { objects }] = [await renderChart({ values: EVERYTHING }), await renderChart({ values })];

    const pods = objects.flatMap((object) => podOf(object) ?? []);
    const jobs = objects.flatMap(({ spec }) => spec?.jobTemplate ?? []);
    for (const { metadata } of [...objects, ...jobs, ...pods]) {
      const labels = { team: 'true', 'app.kubernetes.io/name': 'castellan' };
      expect(metadata).toMatchObject({ labels, annotations: commonAnnotations });
    }
    expect(pods.map(({ metadata }) => metadata.labels['sidecar.istio.io/inject'])).toEqual(Array(3).fill('false'));
    const images = pods.flatMap(({ spec }) => [...(spec.initContainers ?? []), ...spec.containers]);
    expect(images.map(({ image }) => image)).toEqual(Array(4).fill(`castellan:${VERSION}@${digest}`));
    const selectorOf = ({ spec }) => spec?.selector ?? spec?.podSelector;
    expect(objects.map(selectorOf)).toEqual(plain.objects.map(selectorOf));
  });

  test('open only the ports that are served, to the peers that are named', async () => {
    const { networkPolicy } = yamlIn('reference/helm-chart.md').find((block) => block.networkPolicy);
    const config = { federation: { endpoint: { listen: '[::]:8443' } } };
    const { find, objects } = await renderChart({ values: { networkPolicy, config, backup } });
    const ports = (port: number) => [{ port, protocol: 'TCP' }];
    const { podSelector, ...rules } = find('NetworkPolicy').spec;
    expect(rules).toEqual({
      policyTypes: ['Ingress', 'Egress'],
      ingress: [{ ports: ports(15012) }, { ports: ports(15014), from: networkPolicy.httpFrom }, { ports: ports(8443) }],
      egress: networkPolicy.egress,
    });
    for (const { metadata } of objects.flatMap((object) => podOf(object) ?? [])) {
      expect(metadata.labels).toMatchObject(podSelector.matchLabels);
    }
    const byDefault = (await renderChart({ values: { networkPolicy: on } })).find('NetworkPolicy').spec;
    expect(byDefault.policyTypes).toEqual(['Ingress']);
  });

  const sqlite = { replicas: 1, rotate: { enabled: false }, config: { store: { type: 'sqlite' }, dataDir: '/data' } };
  test.each([
    ['no passphrase', { backup: { ...backup, passphraseSecret: {} } }, 'always encrypted'],
    ['no volume', { backup: { ...backup, volume: {} } }, 'backup.volume must be'],
    ['an emptyDir', { backup: { ...backup, volume: { emptyDir: {} } } }, 'outlives the pod'],
    ['the sqlite store', { backup, ...sqlite }, 'the backup job cannot open it'],
  ])('refuse a backup with %s', async (_, values, message) => {
    await expect(renderChart({ values })).rejects.toThrow(message);
  });
});

describe('for GitOps', () => {
  test('the chart renders the same each time, reads no cluster, and owns nothing that holds the CA', async () => {
    const [first, second] = [await renderChart({ values: EVERYTHING }), await renderChart({ values: EVERYTHING })];
    expect(second.text).toBe(first.text);
    expect(first.objects.filter(({ kind }) => /^(Secret|Namespace|PersistentVolumeClaim)$/.test(kind))).toEqual([]);

    const directory = join(CHART, 'templates');
    const templates = readdirSync(directory).map((name) => readFileSync(join(directory, name), 'utf8'));
    const actions = templates.join('').match(/{{(?!-? ?\/\*).*?}}/gs);
    const unsteady = /\b(lookup|now|rand\w+|uuidv4|gen[A-Z]\w+|Capabilities|Release\.(Is\w+|Revision))\b/;
    expect(actions.filter((action) => unsteady.test(action))).toEqual([]);
    expect(first.text).not.toContain('helm.sh/hook');
  });

  test("the guide's values render", async () => {
    const [, argo, flux, later] = yamlIn('guides/gitops.md');
    expect(flux.spec.values).toEqual(argo.spec.source.helm.valuesObject);
    const { config } = await renderChart({ values: { ...flux.spec.values, ...later } });
    expect(loadConfig(config).authority.create).toBe(false);
  });
});
