import { readFileSync } from 'node:fs';
import { describe, expect, test } from 'vitest';
import { checkMesh } from '../../src/access/check.js';
import { CHECKS } from '../../src/access/checks/registry.js';
import { explainCall } from '../../src/access/explain.js';
import * as m from './manifests.js';

const { allow, authorization, clientTls, deny, from, mode, on, portModes, principal, to, when } = m;
const { ISSUER, STRICT, WEB } = m;
const GET = to({ methods: ['GET'] });
const HOST = 'api.shop.svc.cluster.local';
const ambient = m.namespace('shop', m.AMBIENT);
const behind = [m.namespace('shop', { ...m.AMBIENT, 'istio.io/use-waypoint': 'waypoint' }), m.waypoint('waypoint')];
const WAYPOINT = from({ principals: [principal('waypoint')] });
const atWaypoint = (...rules) => authorization('l7', { ...m.onService('api'), rules });
const httpOnly = m.service('api');
const login = m.verifyTokens();
const needs = (...requestPrincipals) => allow(from({ requestPrincipals }));
const corp = m.meshConfig({ trustDomain: 'corp', caCertificates: [{ trustDomains: ['partner'] }] });
const providers = m.authorizers(['opa', 'sso']);
const custom = (name, rule = {}) =>
  authorization(name, { ...on('api'), action: 'CUSTOM', provider: { name }, rules: [rule] });
const annotated = (resource, annotations) => ({ ...resource, metadata: { ...resource.metadata, annotations } });
const traffic = (trafficPolicy, spec = {}) => m.destinationRule('api', { host: HOST, trafficPolicy, ...spec });
const mysql = m.service('api', [{ name: 'mysql', port: 3306 }]);
const onHttp = (operation) => to({ ports: ['8080'], ...operation });
const CRON = from({ principals: [principal('cron', 'ops')] });
const EXCLUDED = 'traffic.sidecar.istio.io/excludeOutboundPorts';
const cronWith = (annotations) => m.deployment('ops/cron', { annotations });
const imports = (...hosts) => m.networking('Sidecar', 'ops/default', { egress: [{ hosts }] });
const discovering = (...values) =>
  m.meshConfig({
    discoverySelectors: [{ matchExpressions: [{ key: 'kubernetes.io/metadata.name', operator: 'In', values }] }],
  });
const unmeshedServer = m.service('legacy/batch');

/**
 * For each code, the mistakes that must give it, as `[what, severity, objects, verdict of the finding's call]`, and
 * their sound lookalikes, as `[what, objects]`, which must give nothing above info.
 */
const CASES = {
  'unreadable-document': { found: [['bad YAML', 'error', ['kind: AuthorizationPolicy\nspec: [\n']]] },
  'unknown-field': {
    found: [
      ['a misspelt field', 'error', [allow(from({ principal: ['x'] }))]],
      ['a field outside spec', 'error', [{ ...authorization('x'), rules: [{}] }]],
      ['in a DestinationRule', 'error', [traffic({ tsl: {} })]],
    ],
    quiet: [
      [
        'status and unrelated kinds',
        [{ ...allow(WEB), status: {} }, m.object('kyverno.io/v1', 'Policy', 'x', { rules: 1 })],
      ],
    ],
  },
  'invalid-resource': {
    found: Object.entries({
      'a DENY without rules': deny(),
      'an empty source': allow(from({})),
      'an empty from': allow({ from: [] }),
      'a bad range': allow(from({ ipBlocks: ['10.0.0.0/33'] })),
      'a port range': allow(to({ ports: ['80-90'] })),
      'a port without quotes': allow(to({ ports: [8080] })),
      'an unknown key': allow(when('source.labels[app]', 'x')),
      'a valueless condition': allow(when('source.ip')),
      'a wildcard account': allow(from({ serviceAccounts: ['*'] })),
      'accounts beside namespaces': allow(from({ serviceAccounts: ['web'], namespaces: ['shop'] })),
      'an operator after {**}': allow(to({ paths: ['/{**}/{*}'] })),
      'a template without a slash': allow(to({ paths: ['{*}/a'] })),
      'an identity in CUSTOM': custom('opa', WEB),
      'a selector beside targets': authorization('x', { ...on('api'), ...m.onService('api') }),
      'a wildcard label': authorization('x', on('*')),
      'ports without a selector': m.peer('x', { portLevelMtls: { 80: { mode: 'STRICT' } } }),
      'a mode in lower case': mode('strict'),
      'keys twice': m.verifyTokens({ jwksUri: 'https://a.example', jwks: '{"keys":[]}' }),
      'keys that are not JSON': m.verifyTokens({ jwks: 'abc' }),
      'a namespace with a capital': m.deployment('Shop/web'),
      'the wrong group': { ...allow(), apiVersion: 'networking.istio.io/v1' },
    }).map(([what, object]) => [what, 'error', [object]]),
  },
  'duplicate-resource': { found: [['one name twice', 'info', [mode('PERMISSIVE'), mode('STRICT')]]] },
  'identity-without-mtls': {
    found: [
      ['DISABLE', 'error', [mode('DISABLE'), allow(WEB)], 'deny'],
      [
        'a DISABLE port that the rule names',
        'error',
        [portModes({ 8080: 'DISABLE' }), allow({ ...when('source.namespace', 'shop'), ...onHttp({}) })],
        'deny',
      ],
      ['a DISABLE port with no other rule', 'error', [portModes({ 8080: 'DISABLE' }), allow(WEB)], 'deny'],
      ['clients that send plaintext', 'error', [clientTls('DISABLE'), allow(WEB)], 'deny'],
      [
        'auto mTLS off',
        'error',
        [m.meshConfig({ enableAutoMtls: false }), allow(from({ serviceAccounts: ['web'] }))],
        'deny',
      ],
      [
        'the named client alone',
        'error',
        [clientTls('DISABLE', 'ops/api'), allow(from({ namespaces: ['ops'] }))],
        'deny',
      ],
      ['a DENY that is dead', 'error', [mode('DISABLE'), deny(WEB)], 'allow'],
      ['a DENY whose exception is dead', 'error', [mode('DISABLE'), deny(from({ notNamespaces: ['shop'] }))], 'deny'],
      [
        'a gateway',
        'error',
        [
          m.gateway('edge'),
          authorization('x', {
            targetRefs: [{ group: 'gateway.networking.k8s.io', kind: 'Gateway', name: 'edge' }],
            rules: [WEB],
          }),
        ],
        'deny',
      ],
    ],
    quiet: [
      ['PERMISSIVE with meshed callers', [allow(WEB)]],
      ['a rule scoped away', [portModes({ 5432: 'DISABLE' }), allow({ ...WEB, ...onHttp({}) })]],
      [
        'a plaintext port with its own rule',
        [portModes({ 8080: 'DISABLE' }), allow(WEB, { ...onHttp({ paths: ['/metrics'] }) })],
      ],
      ['plaintext from a client that the rule does not name', [clientTls('DISABLE', 'ops/api'), allow(WEB)]],
      ['DISABLE in ambient', [ambient, mode('DISABLE'), allow(WEB)]],
    ],
  },
  'plaintext-escapes-rule': {
    found: [
      ['a DENY of a namespace', 'warning', [deny(from({ namespaces: ['ops'] }))], 'allow'],
      [
        'a DENY by when',
        'warning',
        [httpOnly, deny({ ...when('source.principal', principal('web')), ...GET })],
        'allow',
      ],
      ['an ALLOW of negations', 'warning', [allow(from({ notNamespaces: ['ops'] }))], 'allow'],
      ['one PERMISSIVE port', 'warning', [STRICT, portModes({ 5432: 'PERMISSIVE' }), deny(WEB)], 'allow'],
      ['ambient', 'warning', [ambient, deny(WEB)], 'allow'],
      [
        'at a waypoint',
        'warning',
        [behind, authorization('x', { ...m.onService('api'), action: 'DENY', rules: [WEB] })],
        'allow',
      ],
    ],
    quiet: [
      ['STRICT', [STRICT, deny(WEB)]],
      ['a DENY of plaintext beside it', [deny(WEB, from({ notPrincipals: ['*'] }))]],
      ['an ALLOW that needs an identity', [deny(WEB), allow(from({ principals: ['*'] }))]],
      ['a negation beside an identity', [allow(from({ namespaces: ['shop'], notPrincipals: [principal('web')] }))]],
      ['a DENY of all but some', [deny(from({ notNamespaces: ['shop'] }))]],
    ],
  },
  'caller-outside-mesh': {
    found: [
      ['a principal', 'error', [allow(from({ principals: [principal('batch', 'legacy')] }))], 'deny'],
      ['a namespace, under STRICT', 'error', [STRICT, allow(from({ namespaces: ['legacy'] }))], 'fails'],
      [
        'a pod that opts out',
        'error',
        [
          m.deployment('web', { labels: { 'sidecar.istio.io/inject': 'false' } }),
          allow(from({ serviceAccounts: ['web'] })),
        ],
        'deny',
      ],
      ['the exception of a DENY', 'error', [deny(from({ notPrincipals: [principal('batch', 'legacy')] }))], 'deny'],
    ],
    quiet: [
      ['an ambient caller', [m.namespace('legacy', m.AMBIENT), allow(from({ namespaces: ['legacy'] }))]],
      ['a gateway', [m.gateway('legacy/edge'), allow(from({ principals: [principal('edge-istio', 'legacy')] }))]],
      ['an absent caller', [allow(from({ principals: [principal('job', 'elsewhere')] }))]],
      [
        'one that is admitted by address too',
        [allow(from({ namespaces: ['legacy'] }), from({ ipBlocks: ['10.0.0.0/8'] }))],
      ],
    ],
  },
  'caller-skips-mtls': {
    found: [
      ['a Sidecar that does not import the Service', 'error', [imports('./*'), allow(CRON)], 'deny'],
      ['the same under STRICT', 'error', [STRICT, imports('./*'), allow(CRON)], 'fails'],
      [
        'a Service that is not exported',
        'error',
        [annotated(httpOnly, { 'networking.istio.io/exportTo': '.' }), allow(from({ serviceAccounts: ['ops/cron'] }))],
        'deny',
      ],
      ['an excluded port', 'error', [httpOnly, cronWith({ [EXCLUDED]: '80' }), allow(CRON)], 'deny'],
    ],
    quiet: [
      ['a Sidecar that imports it', [imports('./*', 'shop/*'), allow(CRON)]],
      ['another port that is not excluded', [cronWith({ [EXCLUDED]: '5432' }), allow(CRON)]],
      ['a caller that no rule names', [STRICT, imports('./*'), allow(WEB)]],
      [
        'a caller that speaks mTLS itself',
        [
          httpOnly,
          cronWith({ [EXCLUDED]: '80', 'proxy.istio.io/config': 'proxyMetadata: { OUTPUT_CERTS: /certs }' }),
          allow(CRON),
        ],
      ],
    ],
  },
  'plaintext-to-strict': {
    found: [
      ['DISABLE', 'error', [STRICT, clientTls('DISABLE')], 'fails'],
      ['in another namespace', 'error', [STRICT, clientTls('DISABLE', 'ops/api')], 'fails'],
      ['in one with no workload', 'error', [STRICT, clientTls('DISABLE', 'new/api')], 'fails'],
      [
        'for one client',
        'error',
        [STRICT, clientTls('DISABLE', 'api', { workloadSelector: { matchLabels: { app: 'web' } } })],
        'fails',
      ],
      ['for one port', 'error', [STRICT, traffic({ portLevelSettings: [{ port: { number: 80 }, tls: {} }] })], 'fails'],
      ['for a subset', 'error', [STRICT, traffic({}, { subsets: [{ name: 'v1', trafficPolicy: { tls: {} } }] })]],
      ['ordinary TLS', 'error', [STRICT, clientTls('SIMPLE')], 'fails'],
      ['auto mTLS off', 'error', [STRICT, m.meshConfig({ enableAutoMtls: false })], 'fails'],
      ['a DISABLE namespace', 'error', [mode('DISABLE'), portModes({ 8080: 'STRICT' })], 'fails'],
    ],
    quiet: [
      ['towards an unmeshed server', [STRICT, unmeshedServer, clientTls('DISABLE', 'legacy/batch', { host: 'batch' })]],
      ['towards a DISABLE one', [mode('DISABLE'), clientTls('DISABLE')]],
      ['towards an external host', [STRICT, clientTls('DISABLE', 'x', { host: 'example.com' })]],
      ['towards ambient', [STRICT, ambient, clientTls('DISABLE')]],
      ['callers outside the mesh', [STRICT]],
    ],
  },
  'mtls-to-plaintext': {
    found: [
      ['DISABLE', 'error', [mode('DISABLE'), clientTls('ISTIO_MUTUAL')], 'fails'],
      [
        'no sidecar',
        'error',
        [unmeshedServer, clientTls('ISTIO_MUTUAL', 'istio-system/all', { host: '*.local' })],
        'fails',
      ],
      [
        'an excluded port',
        'error',
        [m.deployment('api', { annotations: { 'traffic.sidecar.istio.io/excludeInboundPorts': '5432' } })],
        'fails',
      ],
    ],
    quiet: [
      ['PERMISSIVE', [clientTls('ISTIO_MUTUAL')]],
      [
        'a more specific exemption',
        [
          unmeshedServer,
          clientTls('ISTIO_MUTUAL', 'istio-system/all', { host: '*.local' }),
          clientTls('DISABLE', 'legacy/batch', { host: 'batch' }),
        ],
      ],
    ],
  },
  'server-name-refused': {
    found: [
      [
        'no scheme',
        'error',
        [traffic({ tls: { mode: 'ISTIO_MUTUAL', subjectAltNames: [principal('api')] } })],
        'fails',
      ],
    ],
    quiet: [
      ['the whole ID', [traffic({ tls: { mode: 'ISTIO_MUTUAL', subjectAltNames: [`spiffe://${principal('api')}`] } })]],
    ],
  },
  'wrong-port': {
    found: [
      ['in portLevelMtls', 'warning', [portModes({ 80: 'STRICT' })], 'allow'],
      ['in a rule', 'warning', [deny(to({ ports: ['80'] }))], 'allow'],
      [
        'with a named target',
        'warning',
        [
          m.deployment('api', { ports: [{ name: 'web', containerPort: 9000 }] }),
          m.service('api', [{ ...m.HTTP, targetPort: 'web' }]),
          allow(when('destination.port', '80')),
        ],
        'deny',
      ],
      [
        'the target port in a DestinationRule',
        'warning',
        [traffic({ portLevelSettings: [{ port: { number: 8080 }, tls: {} }] })],
        'allow',
      ],
      ['the target port at a waypoint', 'warning', [behind, atWaypoint(to({ ports: ['8080'] }))], 'deny'],
    ],
    quiet: [
      ['also a container port', [m.deployment('api', { ports: [{ containerPort: 80 }] }), portModes({ 80: 'STRICT' })]],
      ['a port in no Service', [portModes({ 9090: 'PERMISSIVE' })]],
      ['both listed', [allow(to({ ports: ['80', '8080'] }))]],
      ['the Service port at a waypoint', [behind, atWaypoint(to({ ports: ['80'] }))]],
    ],
  },
  'peer-authentication-ignored': {
    found: [
      [
        'overlapping selectors',
        'warning',
        [
          m.deployment('api', { labels: { tier: 'a' } }),
          portModes({ 8080: 'STRICT' }),
          m.peer('b', { selector: { matchLabels: { tier: 'a' } } }),
        ],
      ],
      ['two for a namespace', 'warning', [mode('STRICT', 'a'), mode('PERMISSIVE', 'b')]],
      ['a selector in the root namespace', 'warning', [m.peer('istio-system/x', on('api'))], 'allow'],
    ],
    quiet: [['one at each level', [STRICT, mode('STRICT'), portModes({ 8080: 'STRICT' }), m.peer('web', on('web'))]]],
  },
  'server-first-permissive': {
    found: [
      ['with plaintext from a DestinationRule', 'warning', [mysql, clientTls('DISABLE')], 'fails'],
      ['otherwise', 'info', [mysql], 'fails'],
    ],
    quiet: [
      ['a client-first protocol', [clientTls('DISABLE')]],
      ['DISABLE', [mysql, mode('DISABLE'), clientTls('DISABLE')]],
    ],
  },
  'spiffe-prefix': {
    found: [
      ['in principals', 'error', [allow(from({ principals: [`spiffe://${principal('web')}`] }))], 'deny'],
      ['in when', 'error', [STRICT, deny(when('source.principal', `spiffe://${principal('web')}`))], 'allow'],
    ],
    quiet: [['an ID outside Kubernetes', [allow(from({ principals: ['cluster.local/vm/web-1'] }))]]],
  },
  'untrusted-domain': {
    found: [
      [
        'a wildcard that is not rewritten',
        'warning',
        [corp, allow(from({ principals: ['cluster.local/ns/shop/*'] }))],
        'deny',
      ],
      ['another domain', 'warning', [corp, allow(from({ trustDomains: ['other'] }))], 'deny'],
      ['cluster.local on ztunnel', 'warning', [corp, ambient, allow(WEB)], 'deny'],
      ['no mesh config', 'info', [allow(from({ principals: ['corp/ns/shop/sa/web'] }))]],
    ],
    quiet: [
      [
        'rewritten, federated or any',
        [corp, allow(from({ principals: [principal('web'), 'partner/ns/a/sa/b', '*/sa/web', 'cor*'] }))],
      ],
    ],
  },
  'literal-asterisk': {
    found: [
      ['in a path', 'error', [allow(to({ paths: ['/a/*/b'] }))], 'deny'],
      ['at both ends', 'error', [allow(to({ hosts: ['*.example.com:*'] }))]],
      ['in a principal', 'error', [allow(from({ principals: ['cluster.local/ns/*/sa/web'] }))], 'deny'],
      ['in a claim', 'error', [login, allow(when('request.auth.claims[groups]', 'a*b'))]],
      ['in a namespace on ztunnel', 'error', [ambient, allow(from({ namespaces: ['s*p'] }))], 'deny'],
    ],
    quiet: [
      [
        'templates, namespaces and ends',
        [
          allow({
            ...from({ namespaces: ['s*p'], principals: ['*/sa/web', 'cluster.local/*'] }),
            ...to({ paths: ['/a/{*}/b', '*.js'] }),
          }),
        ],
      ],
    ],
  },
  'impossible-value': {
    found: [
      to({ methods: ['get'] }),
      to({ paths: ['api/*'] }),
      to({ paths: ['/a?b=1'] }),
      to({ paths: ['/café'] }),
      to({ hosts: ['https://a.example:1'] }),
      from({ principals: ['web'] }),
      from({ namespaces: ['a,b'] }),
    ].map((rule) => [JSON.stringify(rule), 'error', [allow(rule)]]),
  },
  'contradictory-rule': {
    found: [
      [
        'a principal of another namespace',
        'error',
        [allow(from({ principals: [principal('web')], namespaces: ['ops'] }))],
        'deny',
      ],
      ['a value and its negation', 'error', [allow(to({ paths: ['/a/*'], notPaths: ['/a/*'] }))]],
    ],
    quiet: [
      ['an exception', [allow(to({ paths: ['/a/*'], notPaths: ['/a/b'] }))]],
      [
        'two members of a list',
        [login, allow({ when: ['a', 'b'].map((group) => ({ key: 'request.auth.claims[groups]', values: [group] })) })],
      ],
    ],
  },
  'unknown-caller': {
    found: [
      [
        'the parts in the wrong order',
        'warning',
        [allow(from({ principals: ['cluster.local/sa/web/ns/shop'] }))],
        'deny',
      ],
      ['namespace for ns', 'warning', [allow(from({ principals: ['cluster.local/namespace/shop/sa/web'] }))], 'deny'],
      ['a misspelt account', 'warning', [allow(from({ principals: [principal('wbe')] }))], 'deny'],
      [
        'a path that is no account',
        'warning',
        [allow(from({ principals: ['cluster.local/ns/shop/serviceaccount/web'] }))],
        'deny',
      ],
      ['a misspelt namespace', 'info', [allow(from({ namespaces: ['shopp'] }))]],
    ],
  },
  'host-without-port': {
    found: [
      ['in a DENY', 'warning', [deny(onHttp({ hosts: ['admin.example.com'] }))], 'allow'],
      ['in CUSTOM', 'warning', [providers, custom('opa', to({ hosts: ['*.example.com'] }))], 'allow'],
      ['in an ALLOW', 'info', [allow(to({ hosts: ['a.example.com'] }))], 'deny'],
    ],
    quiet: [['both forms', [deny(onHttp({ hosts: ['a.example', 'a.example:*', 'b.*'] }))]]],
  },
  'path-deny-bypass': {
    found: [
      ['by default', 'info', [deny(onHttp({ paths: ['/admin'] }))], 'allow'],
      [
        'without normalisation',
        'warning',
        [m.meshConfig({ pathNormalization: { normalization: 'NONE' } }), deny(onHttp({ paths: ['/admin*'] }))],
        'allow',
      ],
    ],
  },
  'split-rule': {
    found: [
      ['before to', 'warning', [allow(WEB, GET)], 'allow'],
      ['before when', 'warning', [allow(when('request.headers[x-team]', 'a'), WEB)], 'allow'],
    ],
    quiet: [['health and metrics', [allow(to({ paths: ['/healthz', '/metrics'] }), WEB, to({ ports: ['15020'] }))]]],
  },
  'negations-cancel': {
    found: [
      ['in two rules', 'warning', [deny(from({ notNamespaces: ['shop'] }), from({ notNamespaces: ['ops'] }))], 'deny'],
    ],
    quiet: [['in one list', [deny(from({ notNamespaces: ['shop', 'ops'] }))]]],
  },
  'allow-everything': {
    found: [
      ['beside other rules', 'warning', [allow(WEB, {})], 'allow'],
      ['in another policy', 'info', [allow(WEB), authorization('all', { rules: [{}] })], 'allow'],
    ],
  },
  'allow-shadowed': {
    found: [['by a namespace', 'warning', [STRICT, allow(WEB), deny(from({ namespaces: ['shop'] }))], 'deny']],
    quiet: [['in part', [STRICT, allow(from({ namespaces: ['shop'] })), deny(WEB)]]],
  },
  'selects-nothing': {
    found: [
      ['a label that no pod has', 'warning', [authorization('x', on('api-service'))], 'allow'],
      ['the wrong namespace', 'warning', [m.peer('default/x', on('api'))]],
      ['only unmeshed pods', 'warning', [m.tokens('legacy/x', on('batch'))]],
      [
        'a waypoint',
        'warning',
        [
          behind,
          authorization('x', { selector: { matchLabels: { 'gateway.networking.k8s.io/gateway-name': 'waypoint' } } }),
        ],
      ],
      ['no workloads given', 'info', [authorization('new/x', on('job'))]],
      ['a namespace that istiod does not read', 'warning', [discovering('ops'), allow(WEB)]],
      [
        'ports that the sidecar leaves alone',
        'warning',
        [m.deployment('api', { annotations: { 'traffic.sidecar.istio.io/includeInboundPorts': '' } }), allow(WEB)],
        'allow',
      ],
      ['a host that only DNS completes', 'warning', [clientTls('DISABLE', 'api', { host: 'api.shop' })], 'allow'],
    ],
    quiet: [
      [
        'TLS for a Service that istiod does not read',
        [discovering('shop', 'ops'), unmeshedServer, clientTls('ISTIO_MUTUAL', 'all', { host: '*.local' }), allow(WEB)],
      ],
      ['from the root namespace', [authorization('istio-system/x', on('api'))]],
      [
        'a label that injection adds',
        [authorization('x', { selector: { matchLabels: { 'service.istio.io/canonical-name': 'api' } } })],
      ],
      [
        'a gateway that is not given',
        [authorization('istio-system/x', { selector: { matchLabels: { istio: 'ingressgateway' } } })],
      ],
    ],
  },
  'admits-nothing': {
    found: [
      ['a gateway', 'warning', [m.gateway('ops/edge'), authorization('istio-system/closed'), allow({})], 'deny'],
      [
        'one that wants an identity',
        'warning',
        [m.gateway('ops/edge'), authorization('istio-system/meshed', { rules: [from({ principals: ['*'] })] })],
        'deny',
      ],
      [
        'an injected one',
        'warning',
        [
          m.deployment('gateway', { annotations: { 'inject.istio.io/templates': 'gateway' } }),
          m.networking('Gateway', 'edge', {
            selector: { app: 'gateway' },
            servers: [{ port: { number: 80, protocol: 'HTTP' } }],
          }),
          authorization('closed'),
        ],
        'deny',
      ],
      ['a workload', 'info', [allow()], 'deny'],
    ],
    quiet: [
      [
        'an ALLOW for each hop',
        [m.gateway('ops/edge'), authorization('istio-system/closed'), authorization('ops/open', { rules: [{}] })],
      ],
    ],
  },
  'http-deny-closes-tcp': {
    found: [
      [
        'to everyone',
        'error',
        [authorization('istio-system/x', { action: 'DENY', rules: [to({ paths: ['/admin'] })] })],
        'deny',
      ],
      ['for want of a token', 'error', [login, deny(from({ notRequestPrincipals: ['*'] }))], 'deny'],
      ['to some', 'warning', [STRICT, deny({ ...WEB, ...GET })], 'deny'],
    ],
    quiet: [
      ['scoped to HTTP ports', [deny(onHttp({ methods: ['GET'] }))]],
      ['only HTTP ports', [httpOnly, deny(GET)]],
      [
        "a gateway's https port, without its Gateway",
        [
          m.deployment('edge', { labels: { istio: 'ingress' } }),
          m.service('edge', [{ name: 'https', port: 443 }]),
          authorization('x', { ...on('edge'), action: 'DENY', rules: [GET] }),
        ],
      ],
      ['a TCP entry of its own', [deny({ to: [...onHttp({ methods: ['GET'] }).to, ...to({ ports: ['5432'] }).to] })]],
    ],
  },
  'http-allow-void-on-tcp': {
    found: [
      ['one rule for both', 'error', [allow({ to: [...GET.to, ...to({ ports: ['5432'] }).to] })], 'deny'],
      ['only TCP ports', 'error', [m.service('api', [m.TCP]), allow(GET)], 'deny'],
    ],
    quiet: [['separate rules', [allow(GET, to({ ports: ['5432'] }))]]],
  },
  'custom-provider': {
    found: [
      ['unknown', 'error', [providers, custom('other')], 'deny'],
      ['two', 'error', [custom('opa'), custom('sso')], 'deny'],
      ['a dry run', 'error', [providers, annotated(custom('opa'), { 'istio.io/dry-run': 'true' })], 'deny'],
      ['HTTP on a TCP port', 'error', [providers, custom('opa', to({ ports: ['5432'] }))], 'allow'],
    ],
    quiet: [
      ['known', [providers, custom('opa')]],
      ['no mesh config', [custom('opa')]],
    ],
  },
  'dry-run-enforced': { found: [['yes', 'warning', [annotated(deny({}), { 'istio.io/dry-run': 'yes' })], 'deny']] },
  'token-not-required': {
    found: [
      ['no policy', 'warning', [login], 'allow'],
      ['none that reads it', 'info', [login, allow(WEB)]],
    ],
    quiet: [
      [
        'an ALLOW with exempt health paths',
        [login, allow(from({ requestPrincipals: ['*'] }), to({ paths: ['/healthz'] }))],
      ],
      ['a DENY of its absence', [httpOnly, login, deny(from({ notRequestPrincipals: ['*'] }))]],
      ['CUSTOM', [login, custom('opa')]],
    ],
  },
  'token-unverifiable': {
    found: [
      ['no RequestAuthentication', 'error', [needs('*')], 'deny'],
      ['a trailing slash', 'error', [m.verifyTokens({ issuer: `${ISSUER}/` }), needs(`${ISSUER}/*`)], 'deny'],
      ['in a claim', 'error', [login, allow(when('request.auth.claims[iss]', 'other'))], 'deny'],
      [
        'a DENY that reaches further',
        'error',
        [httpOnly, login, authorization('x', { action: 'DENY', rules: [from({ notRequestPrincipals: ['*'] })] })],
      ],
    ],
    quiet: [
      ['a doubled slash', [m.verifyTokens({ issuer: `${ISSUER}/` }), needs(`${ISSUER}//*`)]],
      ['inherited', [m.tokens('istio-system/login', { jwtRules: [{ issuer: ISSUER }] }), needs(`${ISSUER}/*`)]],
      ['no issuer', [m.verifyTokens({ issuer: undefined, jwksUri: 'https://a.example/keys' }), needs('other/*')]],
    ],
  },
  'beyond-ztunnel': {
    found: [
      ['a DENY', 'error', [ambient, deny(from({ notRequestPrincipals: ['*'] }))], 'allow'],
      ['an ALLOW', 'error', [ambient, allow({ ...WEB, ...GET })], 'deny'],
      ['even with a waypoint', 'error', [behind, deny(GET)], 'allow'],
      ['trustDomains', 'error', [ambient, STRICT, deny(from({ trustDomains: ['cluster.local'] }))], 'allow'],
      ['CUSTOM', 'error', [ambient, custom('opa')], 'allow'],
      ['a RequestAuthentication', 'error', [ambient, login], 'allow'],
    ],
    quiet: [
      ['identities and ports', [ambient, allow({ ...WEB, ...onHttp({}) })]],
      [
        'a gateway in an ambient namespace',
        [
          ambient,
          m.gateway('edge'),
          authorization('x', { selector: { matchLabels: { 'istio.io/gateway-name': 'edge' } }, rules: [GET] }),
        ],
      ],
    ],
  },
  'target-not-enforced': {
    found: [
      ['no waypoint', 'error', [ambient, atWaypoint(GET)], 'allow'],
      [
        'one for workloads',
        'error',
        [behind[0], m.waypoint('waypoint', { 'istio.io/waypoint-for': 'workload' }), atWaypoint(GET)],
        'allow',
      ],
      [
        'one that nothing uses',
        'error',
        [
          ambient,
          m.waypoint('waypoint'),
          authorization('x', {
            targetRefs: [{ group: 'gateway.networking.k8s.io', kind: 'Gateway', name: 'waypoint' }],
          }),
        ],
      ],
      ['a misspelt Service', 'warning', [behind, authorization('x', m.onService('apii'))]],
    ],
    quiet: [
      ['a waypoint', [behind, atWaypoint(GET)]],
      ['one that is not given', [behind[0], atWaypoint(GET)]],
      [
        'an ingress gateway',
        [
          m.gateway('edge'),
          authorization('x', {
            targetRefs: [{ group: 'gateway.networking.k8s.io', kind: 'Gateway', name: 'edge' }],
            rules: [GET],
          }),
        ],
      ],
    ],
  },
  'waypoint-refused': {
    found: [
      ['the original callers', 'error', [behind, allow(WEB)], 'deny'],
      ['a default denial', 'error', [behind, authorization('closed'), atWaypoint(WEB)]],
    ],
    quiet: [
      ['by principal', [behind, allow(WAYPOINT), atWaypoint(WEB)]],
      ['by namespace', [behind, allow(from({ namespaces: ['shop'] }))]],
      ['by port', [behind, allow(to({ ports: ['8080', '5432'] }))]],
      [
        'a Service that opts out',
        [behind, m.service('api', [m.HTTP], {}, { labels: { 'istio.io/use-waypoint': 'none' } }), allow(WEB)],
      ],
    ],
  },
  'waypoint-bypass': { found: [['open pods', 'info', [behind, atWaypoint(WEB)], 'allow']] },
  'ip-blocks-at-waypoint': {
    found: [['ipBlocks', 'warning', [behind, atWaypoint(from({ ipBlocks: ['10.0.0.0/8'] }))], 'deny']],
  },
  'ambient-port-mode': {
    found: [
      ['DISABLE stays strict', 'warning', [ambient, STRICT, portModes({ 8080: 'DISABLE' })], 'fails'],
      [
        'STRICT is left out',
        'warning',
        [ambient, STRICT, portModes({ 8080: 'STRICT' }, { mtls: { mode: 'PERMISSIVE' } })],
        'allow',
      ],
    ],
    quiet: [['PERMISSIVE', [ambient, STRICT, portModes({ 8080: 'PERMISSIVE' })]]],
  },
  'old-kind': {
    found: [
      [
        'a Policy',
        'info',
        [m.object('authentication.istio.io/v1alpha1', 'Policy', 'default', { peers: [{ mtls: {} }] })],
      ],
    ],
  },
  'not-modelled': {
    found: [
      ['an EnvoyFilter', 'info', [m.networking('EnvoyFilter', 'lua', {})]],
      ['proxyless gRPC', 'info', [cronWith({ 'inject.istio.io/templates': 'grpc-agent' })]],
    ],
  },
};

const aboveInfo = (findings) => findings.filter(({ severity }) => severity !== 'info');

describe.each(Object.entries(CASES))('%s', (code, { found, quiet = [] }) => {
  test.each(found.map((row) => [row[0], row[1], row]))('%s is %s', (_what, severity, [, , objects, verdict]) => {
    const mesh = m.meshOf(m.shop(), objects);
    const findings = checkMesh(mesh);
    const finding = findings.find((each) => each.code === code && each.severity === severity);
    expect(finding, JSON.stringify(findings, null, 1)).toMatchObject({ file: 'mesh.yaml', line: expect.any(Number) });
    const verdicts = findings.map(({ call }) => call && explainCall(mesh, call).verdict);
    if (verdict) expect(verdicts[findings.indexOf(finding)], JSON.stringify(finding)).toBe(verdict);
  });

  for (const [what, objects] of quiet)
    test(`${what} is sound`, () => expect(aboveInfo(checkMesh(m.meshOf(m.shop(), objects)))).toEqual([]));
});

test('an identity that the CA has no certificate for is reported, under whichever name it is written', () => {
  const mesh = m.meshOf(m.shop(), allow(WEB, from({ serviceAccounts: ['ops/cron'] })));
  const issued = new Map([
    [`spiffe://${principal('web')}`, true],
    [`spiffe://${principal('cron', 'ops')}`, false],
  ]);
  expect(checkMesh(mesh, { issued })).toMatchObject([
    { code: 'never-issued', severity: 'warning', message: expect.stringContaining('ops/cron') },
  ]);
});

test('a malformed document or rule hides no other finding', () => {
  const policy = allow(from({ principal: ['x'] }), to({ paths: ['/a/*/b'] }));
  const findings = checkMesh(m.meshOf('a: [\n', m.shop(), policy, STRICT, clientTls('DISABLE')));
  expect(aboveInfo(findings).map(({ code }) => code)).toEqual([
    'unreadable-document',
    'unknown-field',
    'literal-asterisk',
    'plaintext-to-strict',
  ]);
  expect(findings[1].message).toBe(
    'AuthorizationPolicy/shop/allow: spec.rules[0].from[0].source.principal is not a field; did you mean principals?',
  );
});

test.each([
  ['text that is not YAML', 'a: [\n'],
  ['a policy for the whole namespace', authorization('broken', { rulez: [] })],
])('%s hides none of the findings', (_what, broken) => {
  for (const [code, { found }] of Object.entries(CASES))
    expect(checkMesh(m.meshOf(m.shop(), broken, found[0][2])).map((finding) => finding.code)).toContain(code);
});

test('mTLS forced on a server without a sidecar is found although no client is given', () => {
  const mesh = m.meshOf(m.namespace('shop'), m.deployment('api'), httpOnly, clientTls('ISTIO_MUTUAL'));
  expect(checkMesh(mesh)).toMatchObject([{ code: 'mtls-to-plaintext', severity: 'error' }]);
});

test('policies without their workloads give nothing above info', () => {
  const policies = [
    mode('DISABLE'),
    clientTls('ISTIO_MUTUAL'),
    needs('*'),
    deny(GET, WEB),
    atWaypoint(GET),
    portModes({ 80: 'STRICT' }),
  ];
  expect(aboveInfo(checkMesh(m.meshOf(m.namespace('shop', m.SIDECAR), m.gateway('edge'), policies)))).toEqual([]);
});

test('one mistake that harms many workloads is one finding, which names the resources involved', () => {
  const mesh = m.meshOf(m.shop(), STRICT, m.service('web'), clientTls('DISABLE', 'all', { host: '*.local' }));
  expect(checkMesh(mesh)).toMatchObject([
    {
      resource: 'DestinationRule/shop/all',
      message: expect.stringContaining('(and likewise for 2 more)'),
      related: ['PeerAuthentication/istio-system/default', 'Service/shop/api', 'Deployment/shop/api'],
    },
  ]);
});

test('an old policy that Istio never read says so', () => {
  const policy = m.object('authentication.istio.io/v1alpha1', 'Policy', 'strict', { peers: [{ mtls: {} }] });
  expect(checkMesh(m.meshOf(m.shop(), policy))[0].message).toContain('is not named default, so Istio ignored it');
});

test('an annotation waives the codes that it names, and no other', () => {
  const codes = (waiver) =>
    checkMesh(m.meshOf(m.shop(), annotated(login, { 'castellan/waive': waiver }))).map(({ code }) => code);
  expect(codes('split-rule, token-not-required: guests may browse')).toEqual([]);
  expect(codes('split-rule: not token-not-required')).toEqual(['token-not-required']);
});

test('every code has a case here, and the reference lists each with its title', () => {
  const codes = CHECKS.map(({ code }) => code);
  expect([...Object.keys(CASES), 'never-issued'].sort()).toEqual(codes.toSorted());
  const rows = [
    ...readFileSync('docs/reference/access.md', 'utf8').matchAll(
      /^\| `([a-z-]+)` \| ((?:error|warning|info)[a-z, ]*) \| (.+?)\. /gm,
    ),
  ];
  expect(rows.map(([, code, , title]) => [code, title.replaceAll('`', '')])).toEqual(
    CHECKS.map(({ code, title }) => [code, title]),
  );
  for (const [, code, severities] of rows)
    for (const [, severity] of CASES[code]?.found ?? []) expect(severities, code).toContain(severity);
});
