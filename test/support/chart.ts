import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { fileURLToPath } from 'node:url';
import { parse, parseAllDocuments, stringify } from 'yaml';
import type { TestCluster } from './cluster.js';
import { scratch } from './directory.js';
import { mustRun, waitFor } from './process.js';
import { fromConda } from './programs.js';

// The Helm chart, rendered by Helm. No pod runs here, so tests run Castellan with what the chart would give the pod.

export const CHART = fileURLToPath(new URL('../../deploy/helm/castellan', import.meta.url));

export interface Release {
  values?: Record<string, unknown>;
  namespace?: string;
  /** Another chart's directory. */
  chart?: string;
}

export async function helm(...args: string[]) {
  const home = scratch();
  return mustRun(await fromConda('kubernetes-helm', 'helm'), args, { env: { HOME: home, PATH: process.env.PATH } });
}

export const valuesFile = (values: object) => join(scratch({ 'values.yaml': stringify(values) }), 'values.yaml');

/** The YAML blocks of a page in docs/. */
export function yamlIn(page: string) {
  const text = readFileSync(join(CHART, '../../../docs', page), 'utf8');
  return [...text.matchAll(/^```yaml\n(.*?)^```/gms)].map(([, block]) => parse(block));
}

/** The chart as it was released. */
export async function releasedChart(commit = '81852a1') {
  const directory = scratch();
  const archive = join(directory, 'chart.tar');
  await mustRun('git', ['archive', '--output', archive, `${commit}:deploy/helm`], { cwd: join(CHART, '../../..') });
  await mustRun('tar', ['-xf', archive], { cwd: directory });
  return join(directory, 'castellan');
}

export async function renderChart({ values = {}, namespace = 'castellan-system', chart = CHART }: Release = {}) {
  const text = await helm('template', 'castellan', chart, '--namespace', namespace, '--values', valuesFile(values));
  const objects = parseAllDocuments(text).flatMap((document) => document.toJS() ?? []);
  /** With no name, the first of its kind that is not an optional extra. */
  const find = (kind: string, name?: string) =>
    objects.find(
      ({ metadata, ...object }) =>
        object.kind === kind && (name ? metadata.name === name : !/-(backup|dashboard)$/.test(metadata.name)),
    );
  return { text, objects, find, config: parse(find('ConfigMap').data['castellan.yaml']) };
}

/**
 * Applies the chart. `settings` is its config as rendered, but on loopback and with a kubeconfig for the chart's own
 * service account: give it to `startEmbedded`, `openTestCore` or `writeConfig`.
 */
export async function installChart(cluster: TestCluster, { values, namespace = 'castellan-system' }: Release = {}) {
  const chart = await renderChart({ values, namespace });
  const { config, objects } = chart;
  for (const name of new Set([namespace, ...objects.flatMap(({ metadata }) => metadata.namespace ?? [])]))
    await cluster.namespace(name);
  await cluster.kubectl(['apply', '--server-side', '--validate=strict', '-f', '-'], chart.text);

  // The authorizer learns of roles a moment after they are stored.
  const user = `system:serviceaccount:${namespace}:castellan`;
  async function may(verb: string, resource: string, { group = '', namespace = '', name = '' } = {}) {
    const body = { spec: { user, resourceAttributes: { verb, resource, group, namespace, name } } };
    const path = '/apis/authorization.k8s.io/v1/subjectaccessreviews';
    return (await cluster.admin.request<{ status: { allowed: boolean } }>('POST', path, { body })).status.allowed;
  }
  for (const { rules, metadata } of objects.filter((object) => object.rules)) {
    const { verbs, resources, apiGroups, resourceNames } = rules.at(-1);
    const scope = { group: apiGroups[0], namespace: metadata.namespace, name: resourceNames?.[0] };
    await waitFor(() => may(verbs[0], resources[0], scope));
  }

  return { ...chart, namespace, may, ...(await asPod(cluster, namespace, config)) };
}

/** A rendered `config` on loopback, with a kubeconfig for the chart's service account. */
export async function asPod(cluster: TestCluster, namespace: string, config) {
  const kubeconfig = await cluster.kubeconfigFor(namespace, 'castellan');
  const settings = {
    ...config,
    server: { ...config.server, listen: '127.0.0.1:0', names: [...config.server.names, '127.0.0.1'] },
    http: { ...config.http, listen: '127.0.0.1:0' },
    kubernetes: { ...config.kubernetes, kubeconfig },
  };
  return { kubeconfig, settings };
}
