import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { parse, stringify } from 'yaml';
import { checkMesh } from '../../src/access/check.js';
import { parseMesh } from '../../src/access/load.js';
import { parseSimpleYaml } from '../../src/access/manifests/simple-yaml.js';
import { seeded } from '../support/random.js';
import * as m from './manifests.js';

const read = (text, options = {}) => parseMesh([{ name: 'in.yaml', text }], options);
const OBJECTS = [...m.shop(), m.STRICT, m.allow(m.from({ principals: [`spiffe://${m.principal('web')}`] }))];
const CLEAN = m.yamlOf(OBJECTS);
const LIST = { apiVersion: 'v1', items: OBJECTS, kind: 'List', metadata: { resourceVersion: '' } };

describe('forms of input', () => {
  test.each(
    Object.entries({
      'helm template': `---\n# Source: a.yaml\n\n---\n${CLEAN.replaceAll('---\n', '--- # next\n# Source: b.yaml\n')}---\n`,
      'CRLF and byte order marks': `\uFEFF${CLEAN.replaceAll('---\n', '---\n\uFEFF').replaceAll('\n', '\r\n')}`,
      'directives and end markers': `%YAML 1.1\n---\n${CLEAN.replaceAll('---\n', '...\n---\n')}`,
      'a List': stringify(LIST, { indentSeq: false, aliasDuplicateObjects: false }),
      'an indented List': stringify(LIST, { aliasDuplicateObjects: false }),
      'a List with aliases': stringify({ ...LIST, items: [...OBJECTS, OBJECTS[0]] }),
      'a JSON List': JSON.stringify(LIST, null, 4),
      'a JSON array': JSON.stringify(OBJECTS, null, '\t'),
      'a stream of JSON': OBJECTS.map((each) => JSON.stringify(each)).join('\n'),
      'flow style': OBJECTS.map((each) =>
        stringify(each, { collectionStyle: 'flow', aliasDuplicateObjects: false }),
      ).join('---\n'),
      'unrelated kinds and stray text': m.yamlOf(
        'Release "shop" is ready\n',
        'kind: Secret\ndata: [\n',
        { replicas: 3 },
        OBJECTS,
      ),
      'null fields': CLEAN.replaceAll(/^metadata:\n/gm, 'status: null\nmetadata:\n  creationTimestamp: null\n'),
    }),
  )('%s reads as the plain form does, and a finding has its line', (_form, text) => {
    const mesh = read(text);
    expect(mesh.resources.map(({ id }) => id)).toEqual(read(CLEAN).resources.map(({ id }) => id));
    const [finding, ...others] = checkMesh(mesh).filter(({ severity }) => severity !== 'info');
    expect([finding.code, others]).toEqual(['spiffe-prefix', []]);
    expect(text.split('\n')[finding.line - 1]).toContain('spiffe://');
  });

  test('the items of a typed list need no kind', () => {
    const list = { apiVersion: 'v1', kind: 'NamespaceList', items: [{ metadata: { name: 'shop' } }] };
    expect([...read(JSON.stringify(list)).namespaces.keys()]).toEqual(['shop']);
  });

  test('an object with no namespace is in the one that is asked for', () => {
    const text = stringify({ ...m.STRICT, metadata: { name: 'default' } });
    expect([read(text), read(text, { namespace: 'shop' })].map(({ resources }) => resources[0].namespace)).toEqual([
      'default',
      'shop',
    ]);
  });

  test('anchors and merge keys are followed', () => {
    const text =
      'apiVersion: v1\nkind: Namespace\nmetadata:\n  name: shop\n  annotations: &a { istio-injection: enabled }\n  labels: { <<: *a }\n';
    expect(read(text).namespaces.get('shop').labels).toEqual(m.SIDECAR);
  });

  test.each([
    ['the ConfigMap', m.meshConfig({ trustDomain: 'corp' })],
    [
      'an IstioOperator',
      m.object('install.istio.io/v1alpha1', 'IstioOperator', 'mesh', { meshConfig: { trustDomain: 'corp' } }),
    ],
    ["a chart's values", { meshConfig: { trustDomain: 'corp' }, pilot: {} }],
    ['a document of its own', { trustDomain: 'corp' }],
  ])('the mesh config is found in %s', (_where, object) => expect(m.meshOf(object).config.trustDomain).toBe('corp'));

  test('every kind of controller gives a workload', () => {
    const { template } = m.deployment('job').spec;
    const kinds = [
      ['apps/v1', 'StatefulSet'],
      ['apps/v1', 'DaemonSet'],
      ['apps/v1', 'ReplicaSet'],
      ['v1', 'ReplicationController'],
      ['batch/v1', 'Job'],
      ['argoproj.io/v1alpha1', 'Rollout'],
    ];
    const mesh = m.meshOf(
      kinds.map(([version, kind]) => m.object(version, kind, kind, { template })),
      m.object('batch/v1', 'CronJob', 'CronJob', { jobTemplate: { spec: { template } } }),
      m.networking('WorkloadGroup', 'WorkloadGroup', { template: { serviceAccount: 'job' } }),
    );
    expect(mesh.workloads.map(({ identity }) => identity)).toEqual(Array(8).fill(`spiffe://${m.principal('job')}`));
  });
});

describe('faults', () => {
  const faultsOf = (text) => checkMesh(read(text)).filter(({ code }) => code === 'unreadable-document');
  const policy = stringify(m.STRICT);

  test('a syntax error has its line and resource', () => {
    expect(faultsOf(`${policy}---\n${policy.replace('    mode', '\tmode')}`)).toMatchObject([
      { resource: 'PeerAuthentication/istio-system/default', line: 17, message: expect.stringContaining('Tabs') },
    ]);
  });

  test.each([
    ['a missing ---', policy + policy],
    ['a missing --- after an unrelated kind', `apiVersion: v1\nkind: Secret\n${policy}`],
    ['a repeated key in JSON', JSON.stringify(m.STRICT).replace('"mode"', '"mode":"DISABLE","mode"')],
  ])('%s is named', (_what, text) => expect(faultsOf(text)[0].message).toContain('is given twice'));

  test('one bad item of a List hides no other', () => {
    const mesh = read(
      stringify(LIST, { indentSeq: false, aliasDuplicateObjects: false }).replace('name: ops', 'name: "ops'),
    );
    expect([mesh.problems.length, mesh.resources.length]).toEqual([1, OBJECTS.length - 1]);
  });

  test('UTF-16 is named as the cause', () => {
    expect(faultsOf(Buffer.from(policy, 'utf16le').toString())[0].message).toContain('save it as UTF-8');
  });

  test('no mangling of a manifest makes reading or checking throw', () => {
    const { pick } = seeded(3);
    const whole = [...OBJECTS, m.gateway('edge'), m.verifyTokens(), m.clientTls('DISABLE'), m.meshConfig({})];
    const junk = [null, 1, '', 'constructor', true, [], [null], {}, { ['__proto__']: 1 }];
    function mangle(value) {
      const key = typeof value === 'object' && value && pick([...Object.keys(value), ...Object.keys(value), undefined]);
      if (!key) return pick(junk);
      return Object.assign(structuredClone(value), { [key]: mangle(value[key]) });
    }
    for (let round = 0; round < 200; round++) {
      const objects = whole.map((each) => (pick([0, 1, 2]) ? each : mangle(each)));
      expect(checkMesh(read(objects.map((each) => JSON.stringify(each)).join('\n---\n')))).toBeInstanceOf(Array);
    }
  });
});

describe('limits', () => {
  const laughs = Array.from({ length: 12 }, (_, i) => `a${i + 1}: &a${i + 1} [${`*a${i}, `.repeat(9)}]`).join('\n');
  const indented = Array.from({ length: 80 }, (_, i) => `${' '.repeat(i)}a:`).join('\n');
  test.each([
    ['nested brackets', `a: ${'['.repeat(1e6)}`, 'in.yaml:1 is nested over 64 levels deep'],
    ['nested JSON', '{"a":'.repeat(1e5), 'is nested over 64 levels deep'],
    ['nested blocks', indented, 'is nested over 64 levels deep'],
    ['a circular alias', 'a: &a [*a]', 'is nested over 64 levels deep'],
    ['aliases of aliases', `a0: &a0 x\n${laughs}`, 'uses over 500 aliases'],
    ['many aliases', `a: &a x\nb: [${'*a, '.repeat(1e5)}]`, 'uses over 500 aliases'],
    ['a wide expansion', `a: &a [${'1,'.repeat(2000)}]\nb: [${'*a, '.repeat(400)}]`, 'expands to over 500000 values'],
    ['endless documents', '---\n'.repeat(500_002), 'in.yaml has over 500000 documents'],
    ['a large document', `a: ${'x'.repeat(4 * 2 ** 20)}`, 'is a document of over 3 MiB'],
  ])('%s is refused', (_what, text, message) => expect(() => read(text)).toThrow(message));

  test('too much input is refused before any is parsed', () => {
    const source = { name: 'big.yaml', text: 'x'.repeat(2 ** 20) };
    expect(() => parseMesh(Array(257).fill(source))).toThrow('big.yaml takes the input past 256 MiB');
  });
});

describe('the quick YAML reader', () => {
  const examples = ['examples/mesh/workloads.yaml', 'examples/mesh/policies.yaml'].map((file) =>
    readFileSync(file, 'utf8'),
  );
  const pod =
    'kind: Pod\nnotes: |\n  a: b\n   # c\nargs:\n- --port=80\n- "x: y"\n-  \'z\'\nimage: a/b:1.2\nempty:\n8080: {a: [1, {}], b: null}\n';
  const samples = [pod, ...[CLEAN, ...examples].flatMap((text) => text.split('---\n'))];

  test('reads what tools and people commonly write', () => {
    expect(samples.map(parseSimpleYaml)).toEqual(samples.map((text) => parse(text)));
  });

  test('agrees with the full parser on every text that it accepts', () => {
    const { between, pick } = seeded(1);
    const insertions = [
      ...' \n-:#"\',[]{}|>&*!?%@`~.01\\',
      '  ',
      '- ',
      ': ',
      '\n  ',
      '\n- ',
      ' #',
      'null',
      'True',
      '1e3',
      '0x1',
      '<<: ',
      '|-',
      '\n\n',
    ];
    let accepted = 0;
    for (let round = 0; round < Number(process.env.ROUNDS ?? 3000); round++) {
      let text = pick([pod, pick(samples)]);
      for (let edits = between(1, 3); edits > 0; edits--) {
        const at = between(0, text.length);
        text = text.slice(0, at) + pick(['', ...insertions]) + text.slice(at + pick([0, 0, 1, 2, 5]));
      }
      const quick = parseSimpleYaml(text);
      if (quick === undefined) continue;
      accepted++;
      expect(() => expect(quick).toEqual(parse(text, { merge: true })), text).not.toThrow();
    }
    expect(accepted).toBeGreaterThan(300);
  });
});
