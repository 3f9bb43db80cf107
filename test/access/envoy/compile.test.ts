import { describe, expect, test } from 'vitest';
import { compileWorkload } from '../../../src/access/envoy/compile.js';
import { CompileError } from '../../../src/access/envoy/error.js';
import { machineNamed, machinesOf } from '../../../src/access/envoy/machines.js';
import {
  AMBIENT,
  authorization,
  deny,
  deployment,
  destinationRule,
  from,
  HTTP,
  meshConfig,
  meshOf,
  mode,
  namespace,
  networking,
  object,
  on,
  onService,
  peer,
  service,
  TCP,
  to,
  verifyTokens,
  when,
  yamlOf,
} from '../manifests.js';
import { egress, ingress, machine, serviceEntry } from './manifests.js';

const LISTENERS = { ingress: [ingress(80), ingress(5432, 'TCP', 5433)], egress: [egress(81, 'db.internal')] };
const DB = [
  machine('data/db', { ingress: [ingress(81)] }, { address: '192.0.2.2' }),
  serviceEntry('data/db', [[81, 'HTTP']]),
];

/** shop/api, which calls data/db. An object replaces the one of its name. */
function compile(...objects) {
  const mesh = meshOf(machine('api', LISTENERS), ...DB, ...objects);
  return compileWorkload(mesh, machineNamed(mesh, 'shop/api'));
}

const sidecar = (listeners) => machine('api', listeners);
const inbound = (more) => sidecar({ ingress: [ingress(80, 'HTTP', 8080, more)] });
const db = (spec) => serviceEntry('data/db', [[81, 'HTTP']], spec);
const toDb = (trafficPolicy) => destinationRule('data/db', { host: 'db.internal', trafficPolicy });
const UNMESHED = { workloadSelector: undefined, endpoints: [{ address: '192.0.2.2' }] };
const provider = (settings = {}, name = 'gate') => ({
  name,
  envoyExtAuthzHttp: { service: 'db.internal', port: 81, ...settings },
});
const providers = (...extensionProviders) => meshConfig({ extensionProviders });
const custom = (name = 'gate', rule = to({ paths: ['/admin'] })) =>
  authorization(name, { action: 'CUSTOM', provider: { name }, rules: [rule] });
const DENY = yamlOf(deny(to({ ports: ['80'] })));
const oldPolicy = (spec, name = 'old') => object('authentication.istio.io/v1alpha1', 'Policy', name, spec);
const rbac = (kind, name, spec) => object('rbac.istio.io/v1alpha1', kind, name, spec);

/** What is wrong, the objects, and the error from the resource's name on. */
const REFUSED: Record<string, [string, unknown, string | RegExp][]> = {
  'a policy that cannot be read': [
    [
      'a misspelt field',
      DENY.replace('ports', 'port'),
      /AuthorizationPolicy.shop.deny cannot be read: .*did you mean ports/,
    ],
    ['a misspelt selector', DENY.replace('matchLabels', 'matchLabel'), 'shop/deny cannot be read'],
    [
      'a misspelt kind',
      DENY.replace('AuthorizationPolicy', 'AuthorisationPolicy'),
      'did you mean AuthorizationPolicy?',
    ],
    ['a misspelt group', DENY.replace('istio.io', 'isito.io'), 'did you mean security.istio.io/v1?'],
    ['a misspelt namespace key', DENY.replace('namespace', 'namepsace'), 'did you mean namespace?'],
    ['a namespace beside metadata', DENY.replace('  namespace', 'namespace'), 'default/deny cannot be read'],
    ['a namespace in capitals', DENY.replace('shop', 'Shop'), 'Shop/deny cannot be read'],
    [
      'a namespace lost to a syntax error',
      DENY.replace('  namespace: shop', '  namespace shop'),
      'deny cannot be read',
    ],
    ['a document that is cut short', `${DENY.slice(0, DENY.indexOf('"80') + 2)}`, 'shop/deny cannot be read'],
    ['a template without a slash', deny(to({ paths: ['{*}/a'] })), 'shop/deny cannot be read'],
    ['a misspelt mesh setting', meshConfig({ pathNormalisation: {} }), 'did you mean pathNormalization?'],
    [
      'a misspelt normalization',
      meshConfig({ pathNormalization: { normalisation: 'NONE' } }),
      'did you mean normalization?',
    ],
    ["the called service's PeerAuthentication", mode('STRCIT', 'data/default'), 'data/default cannot be read'],
    ["the called service's DestinationRule", toDb({ tsl: {} }), 'DestinationRule/data/db cannot be read'],
  ],
  'a policy that Istio would pass over': [
    [
      'a selector in the root namespace',
      peer('istio-system/api', on('api')),
      'istio-system/api has a selector in the root',
    ],
    [
      'two PeerAuthentications',
      [mode('STRICT', 'a'), mode('DISABLE', 'b')],
      'shop/a competes with PeerAuthentication/shop/b',
    ],
    [
      'two Sidecars',
      networking('Sidecar', 'b', { workloadSelector: { labels: { app: 'api' } } }),
      'Sidecar/shop/api competes with Sidecar/shop/b',
    ],
    ['targetRefs', [service('api'), authorization('way', onService('api'))], 'shop/way targets a service of shop/api'],
    ['an EnvoyFilter', networking('EnvoyFilter', 'lua', {}), 'EnvoyFilter/shop/lua can change what the proxy does'],
    ["a filter's metadata", deny(when('experimental.envoy.filters.a[b]', 'c')), 'shop/deny tests experimental.'],
    ['a header that cannot be', deny(when('request.headers[a b]', 'c')), 'not the name of a header'],
    [
      'an old policy with no equivalent',
      [service('api'), oldPolicy({ targets: [{ name: 'api' }], peers: [{ jwt: { issuer: 'a' } }] })],
      'Policy/shop/old is not wholly modelled',
    ],
    [
      'an old policy for a Service that is not given',
      oldPolicy({ targets: [{ name: 'api' }], peers: [{ mtls: {} }] }),
      'Policy/shop/old may be meant for shop/api, but the Service api is not in the input',
    ],
    [
      'old roles that nothing turns on',
      rbac('ServiceRoleBinding', 'web', { subjects: [{ user: 'a' }], roleRef: { kind: 'ServiceRole', name: 'a' } }),
      'ServiceRoleBinding/shop/web may be meant for shop/api',
    ],
    [
      'old RBAC for a Service that is not given',
      rbac('ClusterRbacConfig', 'default', { mode: 'ON_WITH_INCLUSION', inclusion: { services: ['api.internal'] } }),
      'the Service api.internal is not in the input',
    ],
    [
      'old RBAC for all Services but one',
      rbac('ClusterRbacConfig', 'default', {
        mode: 'ON_WITH_EXCLUSION',
        exclusion: { services: ['web.shop.svc.cluster.local'] },
      }),
      'covers only Services, and none has the port 80 of shop/api',
    ],
    [
      'old token rules for each Service',
      [service('web', [HTTP, TCP]), oldPolicy({ origins: [{ jwt: { issuer: 'a' } }] }, 'default')],
      'Policy/shop/default covers only Services',
    ],
  ],
  'a token rule': [
    ['keys that were not fetched', verifyTokens(), 'shop/login needs the keys of issuer'],
    ['no usable key', verifyTokens({ jwks: '{"kty":"RSA"}' }), 'shop/login has a key set that cannot be used'],
    ['a header that cannot be', verifyTokens({ fromHeaders: [{ name: 'a b' }] }), 'shop/login names a header'],
  ],
  'a CUSTOM policy': [
    ['an unknown provider', custom(), 'shop/gate names the provider gate; add it'],
    [
      'two providers',
      [providers(provider(), provider({}, 'other')), custom(), custom('other')],
      'with different providers',
    ],
    ['a provider that is defined twice', [providers(provider(), provider()), custom()], 'has two of that name'],
    ['a lone asterisk', [providers(provider({ headersToUpstreamOnAllow: ['*'] })), custom()], 'has a lone asterisk'],
    ['a misspelt setting', [providers(provider({ failopen: true })), custom()], 'did you mean failOpen?'],
    ['no service', [providers(provider({ port: 82 })), custom()], 'no service has db.internal:82'],
    ['an HTTP provider on a TCP port', [providers(provider()), custom('gate', {})], 'covers the TCP port 5432'],
  ],
  'a port': [
    ['no captureMode', inbound({ captureMode: undefined }), 'Sidecar/shop/api needs captureMode: NONE on port 80'],
    ['no protocol', sidecar({ ingress: [ingress(80, '')] }), 'its protocol must be HTTP'],
    ['TLS of its own', inbound({ tls: { mode: 'SIMPLE' } }), 'its own tls is not compiled'],
    ['an application off loopback', inbound({ defaultEndpoint: '0.0.0.0:8080' }), 'must be on loopback'],
    ['a loop', inbound({ defaultEndpoint: '127.0.0.1:80' }), 'where Envoy listens'],
    ['one number twice', sidecar({ ingress: [ingress(80), ingress(80, 'TCP', 81, { bind: '::1' })] }), 'twice'],
    [
      'egress off loopback',
      sidecar({ egress: [egress(81, 'db.internal', 'HTTP', { bind: '0.0.0.0' })] }),
      'others could call as this machine',
    ],
    ['none', sidecar({}), 'gives shop/api no port'],
  ],
  'a machine': [
    ['no account', machine('api', LISTENERS, { serviceAccount: undefined }), 'WorkloadEntry/shop/api has no proxy'],
    [
      'an ID in another trust domain',
      machine('api', LISTENERS, { spiffeId: 'spiffe://other.example/vm/a' }),
      'is not in the trust domain cluster.local',
    ],
    [
      "an ID in another's namespace",
      machine('api', LISTENERS, { spiffeId: 'spiffe://cluster.local/ns/data/sa/db' }),
      'without /ns/',
    ],
  ],
  'a call to a service': [
    ['one that is not exported', db({ exportTo: ['.'] }), 'no such service with the port 81 is visible to shop/api'],
    [
      'a host that two namespaces claim',
      serviceEntry('other/db', [[81, 'HTTP']]),
      'both ServiceEntry/data/db and ServiceEntry/other/db',
    ],
    [
      'two on one TCP port',
      [serviceEntry('cache', [[81, 'TCP']]), ...sidecar({ egress: [egress(81, '*.internal', 'TCP')] })],
      'give each its own bind',
    ],
    ['mTLS to anyone', [db(UNMESHED), toDb({ tls: { mode: 'ISTIO_MUTUAL' } })], 'leaves open who may run db.internal'],
    [
      'mTLS that is not verified',
      toDb({ tls: { mode: 'ISTIO_MUTUAL', insecureSkipVerify: true } }),
      'any server would do',
    ],
    ['a wildcard for a name', db({ subjectAltNames: ['spiffe://cluster.local/*'] }), 'mTLS needs a whole SPIFFE ID'],
    [
      'names for servers without a proxy',
      db({ ...UNMESHED, subjectAltNames: ['spiffe://cluster.local/a'] }),
      'would be called in plaintext',
    ],
    [
      'names outside the mesh',
      db({ location: 'MESH_EXTERNAL', subjectAltNames: ['db.example'] }),
      'would be called in plaintext',
    ],
    ['TLS without roots', toDb({ tls: { mode: 'SIMPLE' } }), 'needs caCertificates'],
    ['TLS from a Secret', toDb({ tls: { mode: 'MUTUAL', credentialName: 'db' } }), 'a machine has no Secrets'],
    ['a tunnel', toDb({ tunnel: { targetHost: 'a', targetPort: 1 } }), 'DestinationRule/data/db has tunnel'],
    ['routes', networking('VirtualService', 'data/db', { hosts: ['db.internal'] }), 'routes are not compiled'],
    ['an ambient server', [namespace('data', AMBIENT), deployment('data/db')], 'is ambient'],
  ],
};

describe.each(Object.entries(REFUSED))('the compiler refuses %s', (_, cases) => {
  test.each(cases)('%s', (_, objects, message) => {
    expect(() => compile(objects)).toThrow(message);
    expect(() => compile(objects)).toThrow(CompileError);
  });
});

test('an error has the file and line of the rule', () => {
  const policy = deny(from({ namespaces: ['a'] }), when('request.headers[a b]', 'c'));
  const mesh = meshOf(policy, machine('api', { ingress: LISTENERS.ingress }));
  const line = yamlOf(policy).split('\n').indexOf('    - when:') + 1;
  expect(() => compileWorkload(mesh, machineNamed(mesh, 'shop/api'))).toThrow(
    `mesh.yaml:${line}: AuthorizationPolicy/shop/deny tests`,
  );
});

test.each([
  ['in another namespace', DENY.replace('ports', 'port').replace('shop', 'other')],
  ['for another workload', DENY.replace('ports', 'port').replace('app: api', 'app: web')],
])('a malformed policy %s changes nothing', (_, text) => {
  expect(compile(text)).toEqual(compile());
});

test('a file with a BOM and CRLF compiles to the same', () => {
  const text = yamlOf(machine('api', LISTENERS), ...DB, DENY);
  const mesh = meshOf(`\ufeff${text.replaceAll('\n', '\r\n')}`);
  expect(compileWorkload(mesh, machineNamed(mesh, 'shop/api'))).toEqual(compile(DENY));
});

test('a machine is found by its own ID alone', () => {
  const mesh = meshOf(machine('web', LISTENERS, { spiffeId: 'spiffe://cluster.local/vm/web-1' }));
  expect(machinesOf(mesh, 'spiffe://cluster.local/vm/web-1').map(({ id }) => id)).toEqual(['shop/web']);
  expect(machinesOf(mesh, 'spiffe://cluster.local/ns/shop/sa/default')).toEqual([]);
});
