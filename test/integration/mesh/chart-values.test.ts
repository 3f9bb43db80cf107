import { cpSync } from 'node:fs';
import { join } from 'node:path';
import { beforeAll, describe, expect, test } from 'vitest';
import { stringify } from 'yaml';
import { loadConfig } from '../../../src/config/load.js';
import { CHART, helm, releasedChart, renderChart } from '../../support/chart.js';
import { scratch } from '../../support/directory.js';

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
    'give the same pods and Services: %s',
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
      expect(now.config).toMatchObject(before.config);
      const file = join(scratch({ 'castellan.yaml': stringify(now.config) }), 'castellan.yaml');
      expect(loadConfig(file).trustDomain).toBe('cluster.local');
    },
  );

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
