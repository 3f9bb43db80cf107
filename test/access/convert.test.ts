import { describe, expect, test } from 'vitest';
import { checkMesh } from '../../src/access/check.js';
import { convertMesh } from '../../src/access/convert.js';
import { explainCall } from '../../src/access/explain.js';
import { conversionYaml } from '../../src/access/render/text.js';
import * as m from './manifests.js';

const { ISSUER, principal } = m;
const HOST = 'api.shop.svc.cluster.local';
const [BATCH, CRON, DATABASE, WEB] = [
  { from: 'legacy/batch' },
  { from: 'ops/cron' },
  { to: 'shop/api:5432' },
  { to: 'shop/web:80' },
];
const TOKEN = { claims: { iss: ISSUER, sub: 'ann', groups: ['admin'] } };
const base = [m.shop(), m.service('web')];
const convert = (objects) => convertMesh(m.meshOf(base, objects));
const lost = (objects) =>
  convert(objects)
    .notes.filter(({ type }) => type === 'lost')
    .map(({ message }) => message);

/** Each verdict must be the same for the old kinds as for what `convert` writes, which must be valid. */
function cases(rows) {
  test.each(rows)('%s', (_name, objects, ...calls) => {
    const converted = m.meshOf(base, conversionYaml(convert(objects)));
    expect(converted.problems.filter(({ type }) => type !== 'duplicate')).toEqual([]);
    for (const mesh of [m.meshOf(base, objects), converted])
      for (const [call, expected] of calls)
        expect(explainCall(mesh, { from: 'shop/web', to: 'shop/api:80', ...call }).verdict, JSON.stringify(call)).toBe(
          expected,
        );
  });
}

describe('Policy and MeshPolicy', () => {
  const policy = (name, spec) => m.object('authentication.istio.io/v1alpha1', 'Policy', name, spec);
  const meshPolicy = (spec) => ({ ...policy('default', spec), kind: 'MeshPolicy', metadata: { name: 'default' } });
  const MTLS = { peers: [{ mtls: null }] };
  const API = { targets: [{ name: 'api' }] };
  const origins = (jwt = {}) => ({
    ...MTLS,
    origins: [{ jwt: { issuer: ISSUER, jwksUri: `${ISSUER}/keys`, ...jwt } }],
    principalBinding: 'USE_ORIGIN',
  });
  cases([
    ['mtls with no value is STRICT', [meshPolicy(MTLS)], [BATCH, 'fails'], [{}, 'allow']],
    [
      'PERMISSIVE',
      [meshPolicy(MTLS), policy('default', { peers: [{ mtls: { mode: 'PERMISSIVE' } }] })],
      [BATCH, 'allow'],
    ],
    [
      'a policy with no peers turns mTLS off',
      [meshPolicy(MTLS), policy('api', API)],
      [BATCH, 'allow'],
      [{ ...BATCH, ...WEB }, 'fails'],
    ],
    [
      'a port is the Service’s',
      [policy('api', { ...MTLS, targets: [{ name: 'api', ports: [{ number: 80 }] }] })],
      [BATCH, 'fails'],
      [{ ...BATCH, ...DATABASE }, 'allow'],
    ],
    [
      'two policies for one Service’s ports become one',
      [policy('a', { ...API, ...MTLS }), policy('b', { targets: [{ name: 'api', ports: [{ name: 'tcp' }] }] })],
      [BATCH, 'fails'],
      [{ ...BATCH, ...DATABASE }, 'allow'],
    ],
    [
      'origins need a token, but not on TCP',
      [policy('default', origins())],
      [{}, 'deny'],
      [TOKEN, 'allow'],
      [DATABASE, 'allow'],
      [WEB, 'deny'],
    ],
    [
      'unless it is optional',
      [policy('api', { ...API, ...origins(), originIsOptional: true })],
      [{}, 'allow'],
      [{ claims: { iss: 'other' } }, 'deny'],
    ],
    [
      'a narrower policy inherits no origins',
      [meshPolicy(origins()), policy('api', { ...API, ...MTLS })],
      [{}, 'allow'],
      [WEB, 'deny'],
    ],
    [
      'trigger rules choose the paths',
      [
        policy('api', {
          ...API,
          ...origins({
            trigger_rules: [
              { included_paths: [{ prefix: '/a' }], excluded_paths: [{ exact: '/a/open' }] },
              { includedPaths: [{ suffix: '.key' }] },
            ],
          }),
        }),
      ],
      ...Object.entries({ '/a/1': 'deny', '/a/open': 'allow', '/b': 'allow', '/b.key': 'deny' }).map(
        ([path, verdict]) => [{ path }, verdict],
      ),
    ],
  ]);

  test.each([
    [{ ...API, ...MTLS, peerIsOptional: true }, 'peerIsOptional has no equivalent'],
    [{ ...API, peers: [{ mtls: { allowTls: true } }] }, 'allowTls has no equivalent'],
    [{ ...API, peers: [{ jwt: { issuer: ISSUER } }] }, 'a token cannot stand for a peer'],
    [
      { ...API, ...origins({ triggerRules: [{ excludedPaths: [{ regex: '/v[12]' }] }] }) },
      'a trigger rule has a regex',
    ],
  ])('%j is said to be lost, and makes only its own verdicts unknown', (spec, message) => {
    expect(lost([policy('api', spec)])).toEqual([expect.stringContaining(message)]);
    expect([{}, WEB].map((call) => m.explain([base, policy('api', spec)], call).verdict)).toEqual(['unknown', 'allow']);
  });

  test('a Service that is not given is asked for, not guessed', () => {
    expect(lost([policy('x', { targets: [{ name: 'other' }] })])).toEqual([
      expect.stringContaining('the Service other is not in the input'),
    ]);
  });

  test('a finding about a converted policy names the old one', () => {
    expect(checkMesh(m.meshOf(base, meshPolicy(MTLS), m.clientTls('DISABLE')))[0].related).toContain(
      'MeshPolicy//default',
    );
  });
});

describe('RBAC', () => {
  const rbac = (kind, name, spec) => m.object('rbac.istio.io/v1alpha1', kind, name, spec);
  const config = (spec) => rbac('ClusterRbacConfig', 'default', spec);
  const ON = config({ mode: 'ON' });
  const grant = (rules, subjects, more = {}) => [
    rbac('ServiceRole', 'role', { rules }),
    rbac('ServiceRoleBinding', 'binding', { subjects, roleRef: { kind: 'ServiceRole', name: 'role' }, ...more }),
  ];
  const webReads = grant([{ services: [HOST], methods: ['GET'] }], [{ user: principal('web') }]);
  const everyone = (rule) => grant([{ services: ['*'], ...rule }], [{ user: '*' }]);
  cases([
    [
      'a binding grants its role',
      [ON, webReads],
      [{ method: 'GET' }, 'allow'],
      [{ method: 'PUT' }, 'deny'],
      [{ ...CRON, method: 'GET' }, 'deny'],
      [WEB, 'deny'],
    ],
    ['roles are inert when it is off', [config({ mode: 'OFF' }), webReads], [CRON, 'allow']],
    [
      'ClusterRbacConfig outranks RbacConfig',
      [rbac('RbacConfig', 'istio-system/default', { mode: 'OFF' }), config({ mode: true })],
      [{}, 'deny'],
    ],
    [
      'inclusion of a Service',
      [config({ mode: 'ON_WITH_INCLUSION', inclusion: { services: [HOST] } }), everyone({ methods: ['GET'] })],
      [{ method: 'PUT' }, 'deny'],
      [{ ...WEB, method: 'PUT' }, 'allow'],
    ],
    [
      'exclusion of a Service',
      [config({ mode: 'ON_WITH_EXCLUSION', exclusion: { services: [HOST] } })],
      [{}, 'allow'],
      [WEB, 'deny'],
    ],
    [
      'exclusion of a namespace',
      [config({ mode: 'ON_WITH_EXCLUSION', exclusion: { namespaces: ['shop'] } }), webReads],
      [CRON, 'allow'],
    ],
    ['a user of * is anyone', [ON, everyone({})], [BATCH, 'allow']],
    [
      'a principal of * needs an identity',
      [ON, grant([{ services: ['api.*'] }], [{ properties: { 'source.principal': '*' } }])],
      [BATCH, 'deny'],
      [CRON, 'allow'],
    ],
    [
      'an HTTP rule does not void a TCP one',
      [
        ON,
        grant(
          [
            { services: [HOST], paths: ['/a'] },
            { services: [HOST], constraints: [{ key: 'destination.port', values: [5432] }] },
          ],
          [{ namespaces: ['shop'] }],
        ),
      ],
      [DATABASE, 'allow'],
    ],
    [
      'a label constraint selects',
      [ON, everyone({ constraints: [{ key: 'destination.labels[app]', values: ['a*'] }] })],
      [{}, 'allow'],
      [WEB, 'deny'],
    ],
    [
      'so does an account',
      [ON, everyone({ constraints: [{ key: 'destination.user', values: ['api'] }] })],
      [{}, 'allow'],
      [WEB, 'deny'],
    ],
    [
      'a PERMISSIVE binding grants nothing',
      [ON, grant([{ services: ['*'] }], [{ user: '*' }], { mode: 'PERMISSIVE' })],
      [{}, 'deny'],
    ],
    [
      'a PERMISSIVE config denies nothing',
      [config({ mode: 'ON', enforcementMode: 'PERMISSIVE' }), webReads],
      [CRON, 'allow'],
    ],
  ]);

  test('a group is a claim', () => {
    const objects = [m.verifyTokens(), ON, grant([{ services: [HOST] }], [{ group: 'admin' }])];
    expect([TOKEN, {}].map((call) => m.explain(objects, call).verdict)).toEqual(['allow', 'deny']);
  });

  test('an AuthorizationPolicy on a workload turns its roles off', () => {
    expect(m.explain([ON, everyone({}), m.allow(m.WEB)], CRON).verdict).toBe('deny');
  });

  test('roles without a config are not dropped in silence', () => {
    expect(lost(webReads)).toEqual([expect.stringContaining('turns RBAC on')]);
  });
});

describe('Mixer', () => {
  const mixer = (kind, name, spec) => m.object('config.istio.io/v1alpha2', kind, name, spec);
  const rule = (match, handler = 'h', instance = 'i') =>
    mixer('rule', 'rule', { match, actions: [{ handler, instances: [instance] }] });
  const using = (compiledAdapter, match, params = {}) => [
    mixer('handler', 'h', { compiledAdapter, params }),
    rule(match),
  ];
  const list = (params, value) => [
    using('listchecker', API, params),
    mixer('instance', 'i', { compiledTemplate: 'listentry', params: { value } }),
  ];
  const API = 'destination.labels["app"] == "api"';
  cases([
    [
      'a denier by identity',
      using('denier', `${API} && source.user == "${principal('web')}"`),
      [{}, 'deny'],
      [CRON, 'allow'],
      [WEB, 'allow'],
    ],
    ['by label', using('denier', `${API} && source.labels["app"]=="web"`), [{}, 'deny'], [CRON, 'allow']],
    [
      'by request, leaving TCP alone',
      using('denier', `destination.service.host == "${HOST}" && match(request.path, "/admin*")`),
      [{ path: '/admin/x' }, 'deny'],
      [{ path: '/' }, 'allow'],
      [DATABASE, 'allow'],
    ],
    [
      'with alternatives',
      using('denier', `(${API} && source.namespace == "ops") || destination.labels["app"] == "web"`),
      [CRON, 'deny'],
      [WEB, 'deny'],
      [{}, 'allow'],
    ],
    [
      'a list of labels',
      list({ overrides: ['web'] }, 'source.labels["app"]'),
      [{}, 'allow'],
      [CRON, 'deny'],
      [BATCH, 'deny'],
    ],
    [
      'a blacklist',
      list({ overrides: ['ops'], blacklist: true }, 'source.namespace | ""'),
      [{}, 'allow'],
      [CRON, 'deny'],
    ],
    [
      'a list of addresses, in the oldest form',
      [
        mixer('listchecker', 'h', { overrides: ['10.0.0.0/8'], entryType: 'IP_ADDRESSES' }),
        mixer('listentry', 'i', { value: 'source.ip | ip("0.0.0.0")' }),
        rule(API, 'h.listchecker', 'i.listentry'),
      ],
      [{ sourceIp: '10.1.1.1' }, 'allow'],
      [{ sourceIp: '192.0.2.1' }, 'deny'],
    ],
  ]);

  test.each([
    [using('opa', API), 'its replacement is a CUSTOM AuthorizationPolicy'],
    [using('denier', `${API} && (source.namespace == "a" || source.namespace == "b")`), 'rewritten by hand'],
    [using('denier', `${API} && request.size == 1`), 'cannot express its test of request.size'],
    [
      [m.deployment('other', { account: 'web' }), using('denier', 'source.labels["app"] == "web"')],
      'give them service accounts of their own',
    ],
    [list({ providerUrl: 'https://a.example/list' }, 'source.namespace'), 'its list is not written in the handler'],
  ])('what cannot be converted is named, and never allowed: %#', (objects, message) => {
    expect(lost(objects)).toEqual([expect.stringContaining(message)]);
    expect(m.explain(objects).verdict).toBe('unknown');
  });

  test('a quota is named with its replacement, and decides nothing', () => {
    expect(convert(using('memquota', '')).notes).toMatchObject([
      { type: 'changed', message: expect.stringContaining('rate limiting') },
    ]);
    expect(m.explain(using('memquota', '')).verdict).toBe('allow');
  });
});
