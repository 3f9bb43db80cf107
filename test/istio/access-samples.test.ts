import { readdirSync, readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { checkMesh } from '../../src/access/check.js';
import { parseMesh } from '../../src/access/load.js';
import { castellan } from '../support/castellan.js';
import { scratch } from '../support/directory.js';
import { istioSource } from './cluster/source.js';
import { manifest } from './generator/manifests.js';

const sample = (path: string) => istioSource(join('samples', path));
// Helm's templates are not YAML until they are rendered.
const samples = readdirSync(sample('.'), { recursive: true, encoding: 'utf8' }).filter(
  (path) => path.endsWith('.yaml') && !path.includes('/templates/'),
);
const BOOKINFO = 'bookinfo/platform/kube/bookinfo.yaml';
const MODES = { sidecar: { 'istio-injection': 'enabled' }, ambient: { 'istio.io/dataplane-mode': 'ambient' } };
const namespace = (labels: object) => JSON.stringify(manifest('Namespace', { name: 'default', labels }));

function complaints(paths: string[], ...more: string[]) {
  const files = paths.map((name) => ({ name, text: readFileSync(sample(name), 'utf8') }));
  const mesh = parseMesh([...files, ...more.map((text) => ({ name: 'more.json', text }))], { namespace: 'default' });
  return checkMesh(mesh).filter(({ severity }) => severity !== 'info');
}

test("none of Istio's samples gets an error or a warning", () => {
  expect(samples).toHaveLength(135);
  expect(samples.flatMap((path) => complaints([path]))).toEqual([]);
});

test.each(Object.entries(MODES))('nor does Bookinfo in %s mode, with each of its routing samples', (_, labels) => {
  const routing = samples.filter((path) => /^bookinfo\/(networking|gateway-api|policy)\//.test(path));
  expect(routing).toHaveLength(28);
  expect(routing.flatMap((path) => complaints([BOOKINFO, path], namespace(labels)))).toEqual([]);
});

test("the command passes Bookinfo's mTLS rules with sidecars, and fails them without", async () => {
  const check = (labels: object) => {
    const directory = scratch({ 'namespace.json': namespace(labels) });
    const client = manifest(
      'Pod',
      { name: 'client', namespace: 'other', labels: { 'sidecar.istio.io/inject': 'true' } },
      { spec: { containers: [] } },
    );
    const inputs = [directory, sample(BOOKINFO), sample('bookinfo/networking/destination-rule-all-mtls.yaml')];
    return castellan(['access', 'check', ...inputs, scratch({ 'client.json': JSON.stringify(client) }), '--json']);
  };
  expect(await check(MODES.sidecar)).toMatchObject({ code: 0 });
  const { code, stdout } = await check({});
  expect(code).toBe(3);
  expect(JSON.parse(stdout)).toContainEqual(
    expect.objectContaining({ severity: 'error', resource: 'DestinationRule/default/reviews' }),
  );
});
