import { describe, expect, test } from 'vitest';
import * as m from './manifests.js';

const { clientTls, destinationRule, mode, networking, portModes, STRICT, verdict } = m;
const BATCH = { from: 'legacy/batch' };
const CRON = { from: 'ops/cron' };
const DATABASE = { to: 'shop/api:5432' };
const HOST = 'api.shop.svc.cluster.local';
const at = (creationTimestamp) => ({ creationTimestamp });
const cases = (rows) =>
  test.each(rows)('%s', (_name, objects, call, expected) => expect(verdict(objects, call)).toBe(expected));

describe('PeerAuthentication', () => {
  const strictOld = m.peer('b', { mtls: { mode: 'STRICT' } }, at('2024-01-01T00:00:00Z'));
  cases([
    ['sidecars use mTLS with no policy', [], {}, 'allow+mtls'],
    ['the default takes plaintext', [], BATCH, 'allow'],
    ['STRICT refuses plaintext', [STRICT], BATCH, 'fails'],
    ['STRICT refuses a caller outside the mesh', [STRICT], { from: 'outside' }, 'fails'],
    ['a namespace overrides the mesh', [STRICT, mode('PERMISSIVE')], BATCH, 'allow'],
    ['UNSET inherits', [STRICT, mode('UNSET')], BATCH, 'fails'],
    ['a port is the workload’s', [STRICT, portModes({ 8080: 'PERMISSIVE' })], BATCH, 'allow'],
    ['a port is not the Service’s', [STRICT, portModes({ 80: 'PERMISSIVE' })], BATCH, 'fails'],
    ['auto mTLS follows a DISABLE port', [STRICT, portModes({ 8080: 'DISABLE' })], {}, 'allow'],
    [
      'a selector in the root namespace is ignored',
      [m.peer('istio-system/x', { ...m.on('api'), mtls: { mode: 'STRICT' } })],
      BATCH,
      'allow',
    ],
    [
      'the oldest wins',
      [strictOld, m.peer('a', { mtls: { mode: 'PERMISSIVE' } }, at('2025-01-01T00:00:00Z'))],
      BATCH,
      'fails',
    ],
    ['one that exists is older than one yet to be applied', [strictOld, mode('PERMISSIVE', 'a')], BATCH, 'fails'],
    ['without timestamps the winner is unknown', [mode('STRICT', 'a'), mode('PERMISSIVE', 'b')], BATCH, 'unknown'],
    [
      'an unknown winner does not matter where all agree',
      [mode('STRICT', 'a'), mode('PERMISSIVE', 'b')],
      {},
      'allow+mtls',
    ],
    [
      'a DISABLE namespace sends plaintext to a STRICT workload',
      [mode('DISABLE'), m.peer('api', { ...m.on('api'), mtls: { mode: 'STRICT' } })],
      {},
      'fails',
    ],
    [
      'the root namespace is configurable',
      [m.meshConfig({ rootNamespace: 'ops' }), mode('STRICT', 'ops/default')],
      BATCH,
      'fails',
    ],
    [
      'a plaintext client of a server-first protocol hangs',
      [m.service('api', [{ name: 'mysql', port: 3306 }])],
      { ...BATCH, to: 'shop/api:3306' },
      'fails',
    ],
  ]);
});

describe('DestinationRule', () => {
  const policy = (trafficPolicy, id = 'api', spec = {}) => destinationRule(id, { host: HOST, trafficPolicy, ...spec });
  const names = (...subjectAltNames) => policy({ tls: { mode: 'ISTIO_MUTUAL', subjectAltNames } });
  const subsets = destinationRule('api', {
    host: 'api',
    subsets: [{ name: 'v1', trafficPolicy: { tls: { mode: 'DISABLE' } } }],
  });
  const route = (...destinations) =>
    networking('VirtualService', 'api', {
      hosts: ['api'],
      http: [{ route: destinations.map((destination) => ({ destination })) }],
    });
  const manual = m.meshConfig({ enableAutoMtls: false });
  cases([
    ['DISABLE fails against STRICT', [STRICT, clientTls('DISABLE')], {}, 'fails'],
    ['an empty tls is DISABLE', [STRICT, policy({ tls: {} })], {}, 'fails'],
    ['ISTIO_MUTUAL fails against DISABLE', [mode('DISABLE'), clientTls('ISTIO_MUTUAL')], {}, 'fails'],
    ['ISTIO_MUTUAL fails without a sidecar', [m.namespace('shop'), clientTls('ISTIO_MUTUAL')], CRON, 'fails'],
    ['ordinary TLS is reset on an HTTP port', [clientTls('SIMPLE')], {}, 'fails'],
    ['ordinary TLS passes a TCP port without an identity', [clientTls('SIMPLE')], DATABASE, 'allow'],
    ['a certificate from a file may be the mesh’s', [STRICT, clientTls('MUTUAL')], {}, 'unknown'],
    [
      'the client’s namespace comes first',
      [STRICT, clientTls('DISABLE'), clientTls('ISTIO_MUTUAL', 'ops/api')],
      CRON,
      'allow+mtls',
    ],
    ['another namespace’s rule is not seen', [STRICT, clientTls('DISABLE', 'ops/api')], {}, 'allow+mtls'],
    [
      'the root namespace comes last',
      [STRICT, clientTls('DISABLE', 'istio-system/all', { host: '*.local' })],
      {},
      'fails',
    ],
    [
      'the most specific host wins',
      [STRICT, clientTls('DISABLE', 'all', { host: '*.local' }), policy({})],
      {},
      'allow+mtls',
    ],
    [
      'a private rule stays in its namespace',
      [STRICT, clientTls('DISABLE', 'api', { exportTo: ['.'] })],
      CRON,
      'allow+mtls',
    ],
    [
      'a selector picks clients',
      [STRICT, clientTls('DISABLE', 'api', { workloadSelector: { matchLabels: { app: 'other' } } })],
      {},
      'allow+mtls',
    ],
    [
      'a short host is in the rule’s namespace',
      [STRICT, clientTls('DISABLE', 'ops/api', { host: 'api' })],
      CRON,
      'allow+mtls',
    ],
    [
      'a port’s settings replace the whole policy',
      [manual, policy({ tls: { mode: 'ISTIO_MUTUAL' }, portLevelSettings: [{ port: { number: 80 } }] })],
      {},
      'allow',
    ],
    [
      'but auto mTLS then goes by the erased mode',
      [STRICT, policy({ tls: { mode: 'SIMPLE' }, portLevelSettings: [{ port: { number: 80 } }] })],
      {},
      'fails',
    ],
    [
      'even on a DISABLE port',
      [
        portModes({ 8080: 'DISABLE' }),
        policy({ tls: { mode: 'ISTIO_MUTUAL' }, portLevelSettings: [{ port: { number: 80 } }] }),
      ],
      {},
      'fails',
    ],
    [
      'of two rules for a host the older policy stays',
      [STRICT, clientTls('DISABLE', 'a'), policy({}, 'b')],
      {},
      'fails',
    ],
    [
      'unless they are exported differently',
      [STRICT, clientTls('DISABLE', 'a'), policy({}, 'b', { exportTo: ['.'] })],
      {},
      'allow+mtls',
    ],
    ['auto mTLS can be off', [STRICT, manual], {}, 'fails'],
    ['the server must have a listed name', [names(`spiffe://${m.principal('other')}`)], {}, 'fails'],
    ['a listed name is accepted', [names(`spiffe://${m.principal('api')}`)], {}, 'allow+mtls'],
    ['a subset counts only if a route leads to it', [STRICT, subsets], {}, 'allow+mtls'],
    ['a route to a subset takes its TLS', [STRICT, subsets, route({ host: 'api', subset: 'v1' })], {}, 'fails'],
    [
      'routes that end differently are unknown',
      [STRICT, subsets, route({ host: 'api', subset: 'v1' }, { host: 'api' })],
      {},
      'unknown',
    ],
    ['a route out of the input is unknown', [route({ host: 'elsewhere' })], {}, 'unknown'],
    [
      'a headless Service ignores a DISABLE port',
      [m.service('api', [m.TCP], { clusterIP: 'None' }), portModes({ 5432: 'DISABLE' })],
      DATABASE,
      'fails',
    ],
  ]);
});

describe('what is in the mesh', () => {
  const api = (options) => m.deployment('api', options);
  const closed = m.authorization('closed');
  const importing = (hosts, more = {}) => networking('Sidecar', 'ops/default', { egress: [{ hosts }], ...more });
  const machine = (spec) => [
    networking('WorkloadEntry', 'vm', { address: '10.0.0.5', labels: { app: 'vm' }, ...spec }),
    networking('ServiceEntry', 'vm', {
      hosts: ['vm.example.com'],
      location: 'MESH_INTERNAL',
      resolution: 'STATIC',
      ports: [{ number: 80, name: 'http', protocol: 'HTTP' }],
      workloadSelector: { labels: { app: 'vm' } },
    }),
  ];
  cases([
    ['a Namespace without a label is outside it', [m.namespace('shop'), closed], {}, 'allow'],
    ['a revision label injects', [m.namespace('shop', { 'istio.io/rev': 'canary' }), closed], {}, 'deny+mtls'],
    ['a pod can opt out', [api({ labels: { 'sidecar.istio.io/inject': 'false' } }), closed], {}, 'allow'],
    [
      'a pod can opt in by label',
      [STRICT, m.deployment('legacy/batch', { labels: { 'sidecar.istio.io/inject': 'true' } })],
      BATCH,
      'allow+mtls',
    ],
    [
      'but not by annotation',
      [STRICT, m.deployment('legacy/batch', { annotations: { 'sidecar.istio.io/inject': 'true' } })],
      BATCH,
      'fails',
    ],
    ['a call to a pod’s address is plaintext', [STRICT], { to: 'pod:shop/api:8080' }, 'fails'],
    ['a service that is not imported is called in plaintext', [STRICT, importing(['./*'])], CRON, 'fails'],
    ['an imported one is not', [STRICT, importing(['shop/*'])], CRON, 'allow+mtls'],
    [
      'REGISTRY_ONLY blocks the rest',
      [importing(['./*'], { outboundTrafficPolicy: { mode: 'REGISTRY_ONLY' } })],
      CRON,
      'fails',
    ],
    [
      'an excluded inbound port has no policy',
      [STRICT, closed, api({ annotations: { 'traffic.sidecar.istio.io/excludeInboundPorts': '8080' } })],
      BATCH,
      'allow',
    ],
    [
      'a machine with a service account has a sidecar',
      machine({ serviceAccount: 'vm' }),
      { to: 'vm.example.com:80' },
      'allow+mtls',
    ],
    ['one without has none', machine({}), { to: 'shop/vm:80' }, 'allow'],
    ['a Service without workloads is unknown', [m.service('other')], { to: 'shop/other:80' }, 'unknown'],
    [
      'endpoints that differ are unknown',
      [
        m.deployment('api-v2', { labels: { app: 'api', version: 'v2' } }),
        m.authorization('v2', { selector: { matchLabels: { version: 'v2' } } }),
      ],
      {},
      'unknown+mtls',
    ],
    [
      'a named target port is resolved',
      [
        api({ ports: [{ name: 'web', containerPort: 9000 }] }),
        m.service('api', [{ ...m.HTTP, targetPort: 'web' }]),
        m.deny(m.to({ ports: ['9000'] })),
      ],
      {},
      'deny+mtls',
    ],
    ['a gateway ignores STRICT', [STRICT, m.gateway('edge')], { from: 'outside', to: 'shop/edge-istio:80' }, 'allow'],
    [
      'a gateway calls with its own identity',
      [m.gateway('edge'), m.allow(m.from({ principals: [m.principal('edge-istio')] }))],
      { from: 'shop/edge' },
      'allow+mtls',
    ],
  ]);

  test('a Namespace that is not given is taken to inject, and the explanation says so', () => {
    const { mtls, assumptions } = m.explain([m.deployment('new/job')], { from: 'new/job' });
    expect(mtls).toBe(true);
    expect(assumptions).toContain('The Namespace new is not in the input, so its pods are taken to have sidecars.');
  });

  test('running pods stand in for their Deployment, and are judged by the containers that they have', () => {
    const metadata = {
      labels: { app: 'web', 'pod-template-hash': '5d4' },
      ownerReferences: [{ kind: 'ReplicaSet', name: 'web-5d4' }],
    };
    const status = { phase: 'Running', podIP: '10.1.0.7', containerStatuses: [{}] };
    const pod = { ...m.object('v1', 'Pod', 'web-5d4-x', { containers: [{ name: 'app' }] }, metadata), status };
    expect(verdict([STRICT, pod])).toBe('fails');
    expect(verdict([pod, m.allow(m.from({ ipBlocks: ['10.1.0.0/16'] }))], { from: 'shop/web-5d4-x' })).toBe('allow');
  });
});

describe('ambient', () => {
  const ambient = m.namespace('shop', m.AMBIENT);
  const behind = [m.namespace('shop', { ...m.AMBIENT, 'istio.io/use-waypoint': 'waypoint' }), m.waypoint('waypoint')];
  const atWaypoint = (...rules) => m.authorization('l7', { ...m.onService('api'), rules });
  const GET = m.to({ methods: ['GET'] });
  const sidecarApi = m.deployment('api', { labels: { 'sidecar.istio.io/inject': 'true' } });
  const headless = m.service('api', [m.HTTP], { clusterIP: 'None' });
  cases([
    ['ztunnel uses mTLS, whatever a DestinationRule says', [ambient, STRICT, clientTls('DISABLE')], {}, 'allow+mtls'],
    ['a sidecar tunnels to it', [ambient, STRICT, clientTls('DISABLE')], CRON, 'allow+mtls'],
    ['STRICT refuses plaintext', [ambient, STRICT], BATCH, 'fails'],
    ['DISABLE is PERMISSIVE', [ambient, mode('DISABLE')], {}, 'allow+mtls'],
    [
      'a DISABLE port under an inherited STRICT stays strict',
      [ambient, STRICT, portModes({ 8080: 'DISABLE' })],
      BATCH,
      'fails',
    ],
    [
      'unless another port is PERMISSIVE',
      [ambient, STRICT, portModes({ 8080: 'DISABLE', 1: 'PERMISSIVE' })],
      BATCH,
      'allow',
    ],
    ['an ALLOW with HTTP conditions is dropped', [ambient, m.allow(GET)], { method: 'GET' }, 'deny+mtls'],
    ['a DENY of methods alone does nothing', [ambient, m.deny(GET)], { method: 'GET' }, 'allow+mtls'],
    [
      'a DENY of methods on a port closes the port',
      [ambient, m.deny(m.to({ methods: ['POST'], ports: ['8080'] }))],
      { method: 'GET' },
      'deny+mtls',
    ],
    ['trustDomains is forgotten', [ambient, m.deny(m.from({ trustDomains: ['cluster.local'] }))], {}, 'allow+mtls'],
    [
      'cluster.local is not rewritten',
      [ambient, m.meshConfig({ trustDomain: 'corp' }), m.allow(m.WEB)],
      {},
      'deny+mtls',
    ],
    ['targetRefs do nothing without a waypoint', [ambient, atWaypoint(GET)], { method: 'POST' }, 'allow+mtls'],
    ['a waypoint enforces them', [behind, atWaypoint(GET)], { method: 'POST' }, 'deny+mtls'],
    ['a waypoint sees the caller', [behind, atWaypoint({ ...m.WEB, ...GET })], { method: 'GET' }, 'allow+mtls'],
    ['behind it, ztunnel sees the waypoint', [behind, m.allow(m.WEB)], {}, 'deny+mtls'],
    ['and can admit it', [behind, m.allow(m.from({ principals: [m.principal('waypoint')] }))], {}, 'allow+mtls'],
    [
      'a waypoint tunnels to a sidecar, whatever the modes',
      [behind, sidecarApi, mode('DISABLE'), clientTls('DISABLE')],
      {},
      'allow+mtls',
    ],
    [
      'and sends plaintext to a server outside the mesh',
      [behind, m.deployment('api', { labels: { 'istio.io/dataplane-mode': 'none' } }), clientTls('ISTIO_MUTUAL')],
      {},
      'allow',
    ],
    [
      'Envoy sees no address behind a tunnel',
      [ambient, sidecarApi, m.allow(m.from({ ipBlocks: ['10.0.0.0/8'] }))],
      { sourceIp: '10.0.0.1' },
      'deny+mtls',
    ],
    ['a headless Service’s waypoint is not used', [behind, headless, atWaypoint()], {}, 'allow+mtls'],
    ['ztunnel passes ordinary TLS on any port', [ambient, headless, clientTls('SIMPLE')], CRON, 'allow'],
    ['a sidecar does not tunnel to a headless Service', [ambient, headless, STRICT], CRON, 'fails'],
    [
      'a tie in age is not broken by name',
      [
        ambient,
        ...['STRICT', 'PERMISSIVE'].map((mode) =>
          m.peer(mode.toLowerCase(), { mtls: { mode } }, at('2025-01-01T00:00:00Z')),
        ),
      ],
      BATCH,
      'unknown',
    ],
    ['a sidecar goes round the waypoint', [behind, atWaypoint(GET)], { ...CRON, method: 'POST' }, 'allow+mtls'],
    ['a waypoint that is not given is unknown', [behind[0]], {}, 'unknown'],
    [
      'one for workloads does not serve Services',
      [behind[0], m.waypoint('waypoint', { 'istio.io/waypoint-for': 'workload' }), atWaypoint()],
      {},
      'allow+mtls',
    ],
  ]);
});

describe("the Gateway API's routes", () => {
  const closed = [m.deployment('next'), m.service('next'), m.authorization('next', m.on('next'))];
  const route = (id, backend, parent = {}) =>
    m.object('gateway.networking.k8s.io/v1', 'HTTPRoute', id, {
      parentRefs: [{ group: '', kind: 'Service', name: 'api', namespace: 'shop', ...parent }],
      rules: [{ backendRefs: [{ name: backend, namespace: 'shop', port: 80 }] }],
    });
  const waypoint = [m.namespace('shop', { ...m.AMBIENT, 'istio.io/use-waypoint': 'waypoint' }), m.waypoint('waypoint')];
  cases([
    ["the backend's policy decides", [closed, route('a', 'next')], {}, 'deny+mtls'],
    ['a waypoint follows them too', [...waypoint, closed, route('a', 'next')], {}, 'deny+mtls'],
    ['two for one Service are merged', [closed, route('a', 'api'), route('b', 'next')], {}, 'unknown+mtls'],
    ['one for another port is passed over', [closed, route('a', 'next', { port: 5432 })], {}, 'allow+mtls'],
    ["so is a Gateway's", [closed, route('a', 'next', { kind: undefined })], {}, 'allow+mtls'],
    ["so is another namespace's", [closed, route('ops/a', 'next')], {}, 'allow+mtls'],
    ['except by its own clients', [closed, route('ops/a', 'next')], { from: 'ops/cron' }, 'deny+mtls'],
    ['a backend that is not given is unknown', [route('a', 'next')], {}, 'unknown'],
  ]);
});

describe('namespace selectors', () => {
  const discovering = (...matchExpressions) => m.meshConfig({ discoverySelectors: [{ matchExpressions }] });
  const injected = discovering({ key: 'istio-injection', operator: 'Exists' });
  const allBut = (name) => discovering({ key: 'kubernetes.io/metadata.name', operator: 'NotIn', values: [name] });
  function waypointFor(operator) {
    const waypoint = m.waypoint('ops/waypoint');
    const selector = { matchExpressions: [{ key: 'istio.io/use-waypoint', operator }] };
    waypoint.spec.listeners[0].allowedRoutes = { namespaces: { from: 'Selector', selector } };
    const labels = { ...m.AMBIENT, 'istio.io/use-waypoint': 'waypoint', 'istio.io/use-waypoint-namespace': 'ops' };
    return [m.namespace('shop', labels), waypoint, m.authorization('closed', m.onService('api'))];
  }
  cases([
    ['discovered namespaces are judged as ever', [injected, STRICT], {}, 'allow+mtls'],
    ['a proxy in another is unknown', [allBut('ops')], { from: 'ops/cron' }, 'unknown+mtls'],
    ['a server with no proxy is reached', [injected, m.service('legacy/batch')], { to: 'legacy/batch:80' }, 'allow'],
    ['an empty root namespace need not be discovered', [injected, m.namespace('istio-system')], {}, 'allow+mtls'],
    ['one with a policy must', [injected, m.namespace('istio-system'), STRICT], {}, 'unknown+mtls'],
    ['a waypoint serves the namespaces that it selects', waypointFor('Exists'), {}, 'deny+mtls'],
    ['and no others', waypointFor('DoesNotExist'), {}, 'allow+mtls'],
  ]);
});

test.each([
  ['sidecar.istio.io/interceptionMode', 'NONE', m.SIDECAR],
  ['inject.istio.io/templates', 'grpc-agent', m.SIDECAR],
  ['ambient.istio.io/bypass-inbound-capture', 'true', m.AMBIENT],
])('a call to a pod with %s: %s is unknown, and says why', (name, value, labels) => {
  const { verdict, reasons } = m.explain([
    m.namespace('shop', labels),
    m.deployment('api', { annotations: { [name]: value } }),
  ]);
  expect([verdict, reasons.at(-1).text]).toEqual(['unknown', expect.stringContaining(name)]);
});

describe('a document that cannot be parsed', () => {
  const broken = (metadata, kind = 'AuthorizationPolicy') => [`kind: ${kind}\nmetadata:${metadata}\nspec: [*]\n`];
  cases([
    ['makes its namespace unknown', broken('\n  name: a\n  namespace: shop'), {}, 'unknown+mtls'],
    ['in flow style too', broken(' {name: a, namespace: shop}'), {}, 'unknown+mtls'],
    ['but no other namespace', broken(' {name: a, namespace: ops}'), {}, 'allow+mtls'],
    [
      'unless its own cannot be made out',
      broken('\n  name: a\n  namespace: {{ .Release.Namespace }}'),
      {},
      'unknown+mtls',
    ],
    ['or it names two', broken('\n  namespace: shop\nmetadata:\n  namespace: ops'), {}, 'unknown+mtls'],
    ['or it is the mesh config', broken('\n  name: istio\n  namespace: mesh', 'ConfigMap'), {}, 'unknown+mtls'],
  ]);
});
