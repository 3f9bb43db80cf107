import { describe, expect, test } from 'vitest';
import { normalizePath } from '../../src/access/evaluate/path.js';
import * as m from './manifests.js';

const { allow, deny, from, to, when, verdict, explain, ISSUER, WEB } = m;
const BATCH = { from: 'legacy/batch' };
const DATABASE = { to: 'shop/api:5432' };
const GET = to({ methods: ['GET'] });
const cases = (rows) =>
  test.each(rows)('%s', (_name, objects, call, expected) => expect(explain(objects, call).verdict).toBe(expected));

describe('actions', () => {
  const dryRun = (policy, value = 'true') => ({
    ...policy,
    metadata: { ...policy.metadata, annotations: { 'istio.io/dry-run': value } },
  });
  const custom = (name, rule = {}) => m.authorization(name, { action: 'CUSTOM', provider: { name }, rules: [rule] });
  const providers = m.authorizers(['opa', 'sso']);
  cases([
    ['an ALLOW without rules admits nothing', [allow()], {}, 'deny'],
    ['an empty rule admits everything', [allow({})], BATCH, 'allow'],
    ['DENY comes before ALLOW', [allow({}), deny(WEB)], {}, 'deny'],
    ['the root namespace applies everywhere', [m.authorization('istio-system/closed')], {}, 'deny'],
    ['another namespace does not', [m.authorization('ops/closed')], {}, 'allow'],
    ['AUDIT decides nothing', [m.authorization('audit', { action: 'AUDIT', rules: [{}] })], {}, 'allow'],
    ['a dry-run DENY denies nothing', [dryRun(deny({}))], {}, 'allow'],
    ['a dry-run ALLOW causes no default denial', [dryRun(allow())], {}, 'allow'],
    ['an unparsable dry run is enforced', [dryRun(deny({}), 'yes')], {}, 'deny'],
    ['CUSTOM is up to the authorizer', [providers, custom('opa')], {}, 'unknown'],
    ['its approval would not skip a DENY', [providers, custom('opa'), deny(WEB)], {}, 'deny'],
    ['it is not asked about other requests', [providers, custom('opa', GET)], { method: 'PUT' }, 'allow'],
    ['an HTTP authorizer is skipped on TCP', [providers, custom('opa')], DATABASE, 'allow'],
    ['an unknown provider denies', [providers, custom('other')], {}, 'deny'],
    ...[{ port: 999999 }, { pathPrefix: 'check' }, { statusOnError: '999' }, { headersToUpstreamOnAllow: ['*'] }].map(
      (settings) => [
        `so does one with ${JSON.stringify(settings)}`,
        [m.authorizers(['opa'], settings), custom('opa')],
        {},
        'deny',
      ],
    ),
    ['without the mesh config it may be known', [custom('other')], {}, 'unknown'],
    ['two providers deny', [providers, custom('opa'), custom('sso')], {}, 'deny'],
    ['a dry-run CUSTOM denies', [providers, dryRun(custom('opa'))], {}, 'deny'],
  ]);
});

describe('conditions', () => {
  const corp = m.meshConfig({ trustDomain: 'corp', trustDomainAliases: ['old'] });
  const admits = (rule, call, objects = []) => explain([...objects, allow(rule)], call).verdict;
  test.each([
    [from({ principals: ['*/sa/web'] }), {}, 'allow'],
    [from({ principals: ['cluster.local/ns/shop/*'] }), {}, 'allow'],
    [from({ principals: ['cluster.local/ns/*/sa/web'] }), {}, 'deny'],
    [from({ principals: ['*'] }), BATCH, 'deny'],
    [from({ notPrincipals: ['*'] }), BATCH, 'allow'],
    [from({ namespaces: ['s*p'] }), {}, 'allow'],
    [from({ namespaces: ['sho'] }), {}, 'deny'],
    [from({ notNamespaces: ['legacy'] }), BATCH, 'allow'],
    [from({ serviceAccounts: ['web'] }), {}, 'allow'],
    [from({ serviceAccounts: ['ops/web'] }), {}, 'deny'],
    [from({ trustDomains: ['*.local'] }), {}, 'allow'],
    [from({ ipBlocks: ['10.0.0.0/8'] }), {}, 'unknown'],
    [from({ ipBlocks: ['10.0.0.0/8'] }), { sourceIp: '10.2.3.4' }, 'allow'],
    [from({ ipBlocks: ['::/0'] }), { sourceIp: '10.2.3.4' }, 'deny'],
    [from({ remoteIpBlocks: ['192.0.2.1'] }), { headers: { 'X-Forwarded-For': '10.0.0.1, 192.0.2.1' } }, 'allow'],
    [{ ...WEB, ...GET }, { method: 'get' }, 'allow'],
    [{ ...WEB, ...GET }, {}, 'unknown'],
    [{ ...WEB, ...GET }, { from: 'ops/cron' }, 'deny'],
    [to({ ports: ['8080'] }), {}, 'allow'],
    [to({ ports: ['80'] }), {}, 'deny'],
    [to({ hosts: ['*.Example.com'] }), { headers: { Host: 'a.example.COM' } }, 'allow'],
    [to({ hosts: ['a.example.com'] }), { headers: { host: 'a.example.com:443' } }, 'deny'],
    [to({ paths: ['/a'] }), { path: '/b/../%61?x=1' }, 'allow'],
    [to({ paths: ['/a/{*}/c'] }), { path: '/a/b/c' }, 'allow'],
    [to({ paths: ['/a/{*}/c'] }), { path: '/a/b/b/c' }, 'deny'],
    [to({ paths: ['/a/{**}'] }), { path: '/a/' }, 'allow'],
    [to({ paths: ['/a/{**}'] }), { path: '/a' }, 'deny'],
    [to({ paths: ['*'] }), { path: '/a%00' }, 'deny'],
    [when('request.headers[X-Team]', 'a*'), { headers: { 'x-team': 'ab' } }, 'allow'],
    [when('request.headers[x-team]', '*'), { headers: { 'x-team': '' } }, 'allow'],
    [when('request.headers[x-team]', 'a'), { method: 'GET' }, 'unknown'],
    [when('request.headers[constructor]', '*'), { onlyHeaders: true }, 'deny'],
    [when('connection.sni', 'outbound_.80_._.api.*'), {}, 'allow'],
    [when('experimental.envoy.filters.network.mysql_proxy[db.table]', '[update]'), {}, 'unknown'],
  ])('%j for %j gives %s', (rule, call, expected) => expect(admits(rule, call)).toBe(expected));

  test('only a principal of five segments is rewritten to the mesh’s trust domains', () => {
    const under = (value) => admits(from({ principals: [value] }), {}, [corp]);
    expect(
      [m.principal('web'), 'old/ns/shop/sa/*', 'cluster.local/ns/shop/*', 'other/ns/shop/sa/web'].map(under),
    ).toEqual(['allow', 'allow', 'deny', 'deny']);
  });

  test('a namespace of many asterisks is matched without backtracking', () => {
    const identity = `spiffe://cluster.local/ns/${'a'.repeat(200)}/sa/x`;
    expect(admits(from({ namespaces: [`${'a*'.repeat(60)}b`] }), { from: identity })).toBe('deny');
  });

  test.each([
    ['NONE', '/a/../b//c%2Fd', '/a/../b//c%2Fd'],
    ['BASE', '/a/%2e%2e\\b//c%2Fd/.', '/b//c%2Fd/'],
    ['MERGE_SLASHES', '/b//c%2Fd', '/b/c%2Fd'],
    ['DECODE_AND_MERGE_SLASHES', '/b//c%2F%2fd', '/b/c/d'],
    ['BASE', '/a/..;x/b', undefined],
  ] as const)('%s makes %s into %s', (mode, path, expected) => expect(normalizePath(path, mode)).toBe(expected));
});

describe('TCP', () => {
  const sniffed = m.service('api', [{ port: 80 }]);
  cases([
    [
      'an ALLOW rule with an HTTP condition is dropped whole',
      [allow({ to: [...GET.to, ...to({ ports: ['5432'] }).to] })],
      DATABASE,
      'deny',
    ],
    ['a DENY loses only that condition', [deny(GET)], DATABASE, 'deny'],
    ['and keeps the others', [deny(to({ methods: ['GET'], ports: ['8080'] }))], DATABASE, 'allow'],
    ['a sniffed port takes a request as HTTP', [sniffed, deny(GET)], { method: 'PUT' }, 'allow'],
    ['and other bytes as TCP', [sniffed, deny(GET)], { protocol: 'tcp' }, 'deny'],
    ['which does not matter if both agree', [sniffed, allow(WEB)], {}, 'allow'],
    [
      'appProtocol outranks the name',
      [m.service('api', [{ ...m.HTTP, appProtocol: 'tcp' }]), deny(GET)],
      { method: 'PUT' },
      'deny',
    ],
  ]);
});

describe('tokens', () => {
  const login = m.verifyTokens();
  const needs = (...requestPrincipals) => allow(from({ requestPrincipals }));
  const token = (claims = {}) => ({ claims: { iss: ISSUER, sub: 'ann', ...claims } });
  cases([
    ['a request without one passes', [login], {}, 'allow'],
    ['unless a rule needs one', [login, needs('*')], {}, 'deny'],
    ['a token gives a principal', [login, needs(`${ISSUER}/ann`)], token(), 'allow'],
    ['the issuer is compared exactly', [login, needs('https://login/*')], token(), 'deny'],
    ['a subject with a slash does not fit', [login, needs(`${ISSUER}/a/b`)], token({ sub: 'a/b' }), 'deny'],
    ['an unknown issuer is refused', [login], token({ iss: 'other' }), 'deny'],
    ['so is another audience', [m.verifyTokens({ audiences: ['api'] })], token({ aud: ['web'] }), 'deny'],
    ['nothing believes a token that nothing verifies', [needs('*')], token(), 'deny'],
    ['a token of no given issuer is unknown', [login, needs('*')], { claims: { sub: 'ann' } }, 'unknown'],
    ['so is one whose claims are not given', [login], { headers: { authorization: 'Bearer abc' } }, 'unknown'],
    ['Basic credentials are no token', [login], { headers: { authorization: 'Basic abc' } }, 'allow'],
    [
      'a list matches by any member',
      [login, allow(when('request.auth.claims[realm][roles]', 'adm*'))],
      token({ realm: { roles: ['x', 'admin'] } }),
      'allow',
    ],
    [
      'scope is split on spaces',
      [login, allow(when('request.auth.claims[scope]', 'write'))],
      token({ scope: 'read write' }),
      'allow',
    ],
    [
      'a boolean never matches',
      [login, allow(when('request.auth.claims[admin]', 'true'))],
      token({ admin: true }),
      'deny',
    ],
  ]);
});

describe('what is not modelled', () => {
  const filter = (context, labels) =>
    m.networking('EnvoyFilter', 'lua', { workloadSelector: { labels }, configPatches: [{ match: { context } }] });
  cases([
    ['an EnvoyFilter on the server', [filter('SIDECAR_INBOUND', { app: 'api' })], {}, 'unknown'],
    ['one on the client', [filter('SIDECAR_OUTBOUND', { app: 'web' })], {}, 'unknown'],
    ['but not one on the client’s inbound side', [filter('SIDECAR_INBOUND', { app: 'web' })], {}, 'allow'],
    ['a WasmPlugin', [m.object('extensions.istio.io/v1alpha1', 'WasmPlugin', 'auth', m.on('api'))], {}, 'unknown'],
    ['a policy with a misspelt field', [deny(from({ principal: ['x'] }))], {}, 'unknown'],
    ['but not one for another workload', [m.authorization('x', { ...m.on('web'), rulez: [] })], {}, 'allow'],
    [
      'a policy that is not YAML',
      ['kind: AuthorizationPolicy\nmetadata:\n  namespace: shop\nspec: [\n'],
      {},
      'unknown',
    ],
    ['a misspelt group', [{ ...deny({}), apiVersion: 'security.isito.io/v1' }], {}, 'unknown'],
    ['a misspelt namespace field', [{ ...deny({}), metadata: { name: 'x', namespce: 'shop' } }], {}, 'unknown'],
    ['a misspelt kind', [{ ...deny({}), kind: 'AuthorisationPolicy' }], {}, 'unknown'],
    ['a malformed DestinationRule', [m.clientTls('MUTAL')], { from: 'ops/cron' }, 'unknown'],
    ['a malformed mesh config', [m.meshConfig({ enableAutoMtls: 'no' })], {}, 'unknown'],
  ]);
});

describe('the explanation', () => {
  test('goes step by step, and gives the deciding rule with its file and line', () => {
    const policy = deny(GET, WEB);
    const { reasons, decidedBy, identity } = explain([m.STRICT, policy], { method: 'PUT' });
    expect(reasons.map(({ stage }) => stage)).toEqual(['client', 'server', 'identity', 'deny']);
    expect(identity).toBe(`spiffe://${m.principal('web')}`);
    expect(decidedBy).toMatchObject({ resource: 'AuthorizationPolicy/shop/deny', file: 'mesh.yaml' });
    expect(m.yamlOf(m.shop(), m.STRICT, policy).split('\n')[decidedBy.line - 1]).toBe('    - from:');
  });

  test('names the nearest miss of a refusal', () => {
    const rules = [
      { ...from({ namespaces: ['ops'] }), ...to({ methods: ['PUT'] }) },
      { ...WEB, ...GET },
    ];
    expect(explain([allow(...rules)], { method: 'PUT' }).nearestMiss.text).toBe(
      'The nearest miss is rules[1] of AuthorizationPolicy/shop/allow, which wants methods [GET].',
    );
    expect(explain([allow(WEB, from({ namespaces: ['legacy'] }))], BATCH).nearestMiss.text).toContain(
      'wants namespaces [legacy]; the connection carries no identity',
    );
  });

  test('says what would settle an unknown verdict', () => {
    expect(explain([allow(GET)]).reasons.at(-1)).toEqual({
      stage: 'unknown',
      text: 'The method is not given (--method).',
    });
  });

  test('a name that is not in the input is refused, with the nearest', () => {
    expect(() => verdict([], { from: 'shop/wbe' })).toThrow(
      'the input has no workload shop/wbe; did you mean shop/web?',
    );
    expect(() => verdict([], { to: 'shop/api:8080' })).toThrow(
      'Service/shop/api has no TCP port 8080; its ports are 80 (to 8080), 5432',
    );
  });
});
