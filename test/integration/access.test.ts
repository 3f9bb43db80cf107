import { readFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { afterAll, beforeAll, describe, expect, onTestFinished, test } from 'vitest';
import { accessMatrix, checkMesh, matrixPage, readMesh } from '../../src/index.js';
import { largeMesh } from '../access/large-mesh.js';
import * as m from '../access/manifests.js';
import { castellan } from '../support/castellan.js';
import { chromium } from '../support/chromium.js';
import { customResourceDefinition, startCluster, type TestCluster } from '../support/cluster.js';
import { waitFor } from '../support/process.js';

describe('a live cluster', () => {
  let cluster: TestCluster;
  const SECURITY = { apiGroups: ['security.istio.io'], resources: ['*'], verbs: ['list'] };
  const OTHERS = [
    { apiGroups: [''], resources: ['namespaces', 'pods', 'services', 'configmaps'], verbs: ['list'] },
    { apiGroups: ['apps', 'batch', 'networking.istio.io'], resources: ['*'], verbs: ['list'] },
  ];

  beforeAll(async () => {
    cluster = await startCluster();
    const definitions = m.yamlOf(
      customResourceDefinition('security.istio.io', 'AuthorizationPolicy', 'authorizationpolicies', ['v1', 'v1beta1']),
      customResourceDefinition('networking.istio.io', 'DestinationRule', 'destinationrules', ['v1', 'v1alpha3']),
      customResourceDefinition('networking.istio.io', 'EnvoyFilter', 'envoyfilters', ['v1alpha3']),
    );
    await cluster.kubectl(['apply', '-f', '-'], definitions);
    await cluster.kubectl(['wait', '--for=condition=Established', '--timeout=120s', 'crd', '--all']);
    const filter = m.object('networking.istio.io/v1alpha3', 'EnvoyFilter', 'partner/lua', {});
    const files = ['workloads', 'policies'].map((name) => readFileSync(`examples/mesh/${name}.yaml`, 'utf8'));
    const everything = m.yamlOf(files, m.namespace('istio-system'), m.meshConfig({ trustDomain: 'corp' }), filter);
    await waitFor(() => cluster.kubectl(['apply', '-f', '-'], everything));
  });
  afterAll(() => cluster?.stop());

  const codesOf = (findings) => findings.map(({ code, resource }) => `${code} ${resource}`);
  const expected = async () => codesOf(checkMesh(await readMesh(['examples/mesh'])));

  test('read with only the right to list, it gives what its manifests give', async () => {
    const kubeconfig = await cluster.kubeconfigFor('default', 'reader', [...OTHERS, SECURITY]);
    const { stdout, code } = await castellan(['access', 'check', '--kubeconfig', kubeconfig, '--json']);
    expect([code, codesOf(JSON.parse(stdout))]).toEqual([
      3,
      [...(await expected()), 'not-modelled EnvoyFilter/partner/lua'],
    ]);
    expect((await readMesh(['cluster:test'], { kubeconfig })).config.trustDomain).toBe('corp');
  });

  test.each(['yaml', 'json'])('so does `kubectl get -o %s`', async (format) => {
    const input = await cluster.kubectl([
      'get',
      'ns,deploy,svc,authorizationpolicies',
      '-A',
      '--show-managed-fields',
      '-o',
      format,
    ]);
    expect(codesOf(JSON.parse((await castellan(['access', 'check', '-', '--json'], { input })).stdout))).toEqual(
      await expected(),
    );
  });

  test('a change can be tried on it', async () => {
    const args = [
      'access',
      'diff',
      'cluster:',
      'examples/changes/strict.yaml',
      '--on-top',
      '--kubeconfig',
      cluster.kubeconfig,
    ];
    expect((await castellan(args)).stdout).toContain(
      'breaks: reports/nightly, outside -> shop/catalog:80, shop/web:80',
    );
  });

  test('an account that may not list the policies gets an error, not a mesh without them', async () => {
    const kubeconfig = await cluster.kubeconfigFor('default', 'blind', OTHERS);
    await expect(readMesh(['cluster:'], { kubeconfig })).rejects.toThrow(/403 .*authorizationpolicies/);
  });
});

describe('the page, in Chromium', () => {
  /** Runs `use` in a parent of the page, which the page's content policy does not bind, and gives what it returns. */
  async function inBrowser(objects, use: string) {
    const page = matrixPage(accessMatrix(m.meshOf(objects)));
    const parent = `<!doctype html><meta charset="utf-8"><body><script>
      const frame = document.body.appendChild(Object.assign(document.createElement('iframe'), { src: '/page' }));
      frame.onload = () => {
        const page = frame.contentDocument;
        const all = (selector) => [...page.querySelectorAll(selector)];
        const texts = (selector) => all(selector).map(({ textContent }) => textContent);
        document.title = encodeURIComponent(JSON.stringify((() => { ${use} })()));
      };</script>`;
    const asked: string[] = [];
    const server = createServer(({ url }, response) => {
      asked.push(url);
      response.setHeader('content-type', 'text/html').end(url === '/page' ? page : parent);
    });
    await new Promise((resolve) => server.listen(0, '127.0.0.1', resolve));
    onTestFinished(() => void server.close().closeAllConnections());
    const { stdout, stderr } = await chromium(
      `http://127.0.0.1:${server.address().port}/`,
      '--dump-dom',
      '--enable-logging=stderr',
    );
    expect(stderr).not.toContain(':CONSOLE');
    expect(asked.filter((url) => url !== '/favicon.ico')).toEqual(['/', '/page']);
    return JSON.parse(decodeURIComponent(/<title>(.*?)<\/title>/.exec(stdout)[1]));
  }

  test('hundreds of workloads are folded by namespace, and open by a click or a filter', async () => {
    const result = await inBrowser(
      largeMesh(600, 25),
      `const folded = [all('tbody tr').length, all('thead th').length - 1];
       all('tbody button').find(({ textContent }) => textContent.includes('team-2 ')).click();
       const opened = texts('tbody th span').filter((text) => text.startsWith('team-2/')).length;
       for (const [id, value] of [['from', 'outside'], ['to', 'team-2/app-3:']]) Object.assign(page.getElementById(id), { value }).oninput();
       page.querySelector('td').click();
       return { folded, opened, detail: page.getElementById('detail').textContent };`,
    );
    expect(result.folded).toEqual([25, 24]);
    expect(result.opened).toBeGreaterThan(1);
    expect(result.detail).toContain('outside → team-2/app-3:80No connection');
  });

  test('names stay text', async () => {
    const name = '<img src=x onerror=alert(1)><!--<script>';
    const path = '/</script><b>bold';
    const result = await inBrowser(
      [m.shop(), m.deployment(name), m.allow(m.to({ paths: [path] }))],
      `page.querySelector('td').click();
       return { names: texts('tbody th'), detail: page.getElementById('detail').textContent, added: all('img, main b').length };`,
    );
    expect(result).toEqual({
      names: expect.arrayContaining([`shop/${name}`]),
      detail: expect.stringContaining(path),
      added: 0,
    });
  });
});
