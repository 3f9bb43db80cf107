import { ingress, machine, serviceEntry } from '../../access/envoy/manifests.js';
import { authorization, destinationRule, meshConfig, on, peer, tokens } from '../../access/manifests.js';
import { randomRule } from '../../istio/generator/authorization.js';
import type { Choices } from '../../istio/generator/choices.js';
import { jwtKey } from '../../support/jwt-issuer.js';

export const CALLERS = [
  'spiffe://cluster.local/ns/shop/sa/web',
  'spiffe://cluster.local/ns/shop/sa/web-2',
  'spiffe://cluster.local/ns/shop-api/sa/api',
  'spiffe://cluster.local/ns/backup/sa/web',
  'spiffe://cluster.local/vm/web-1',
  'spiffe://partner.example/ns/shop/sa/web',
];
export const SOURCES = ['127.0.0.1', '127.0.0.9', '127.0.1.5'];
const ISSUERS = ['https://id.example', 'https://login.example/', 'issuer@corp.example'];
export const KEYS = Object.fromEntries(ISSUERS.map((issuer) => [issuer, jwtKey()]));

const NORMALIZATIONS = ['DEFAULT', 'NONE', 'MERGE_SLASHES', 'DECODE_AND_MERGE_SLASHES'];
export const PATHS = [
  ...[
    '/',
    '/admin',
    '/admin',
    '/admin/',
    '/admin/users',
    '/api/v1/items',
    '/api/',
    '/api/a/b/items',
    '/items?x=/admin',
  ],
  ...['//admin', '/api/../admin', '/%61dmin', '/api%2Fv1/items', '/./admin', '/Admin', '/admin;x', '/api/[b]/items'],
  ...['/api\\v1\\items', '/admin%00', '/api/*/items'],
];

/** The generator of rules that is tried against istiod, with the values that can be had on loopback. */
function valuesFor(random: Choices, name: string, ports: number[]) {
  const workloads = CALLERS.slice(0, 4).map((id) => ({ namespace: id.split('/')[4], account: id.split('/')[6] }));
  const services = [{ host: `${name}.internal`, name, namespace: 'shop' }];
  const addresses = () => [...SOURCES, '127.0.0.0/24', '127.0.0.8/29', '127.0.0.0/8', '192.0.2.0/24', '::1'];
  const own = {
    ports: () => ports.map(String),
    ipBlocks: addresses,
    principals: (usual) => [...usual, 'cluster.local/vm/web-1', 'cluster.local/vm/*', 'partner.example/ns/shop/sa/web'],
    hosts: (usual) => [...usual, 'web.example', '*.INTERNAL'],
    'connection.sni': () => ['*.internal', `outbound_.${random.pick(ports)}_*`, 'other.example', '*'],
  };
  return { trustDomain: 'cluster.local', workloads, waypoints: [], services, own };
}

/** A mesh of one machine, with an HTTP and a TCP port. Callers in `forced` send mTLS whatever the port's mode is. */
export function randomMachine(random: Choices, index: number, [http, tcp]: number[], applications: number[]) {
  const name = `api-${index}`;
  const values = valuesFor(random, name, [http, tcp]);
  const mode = () => ({ mode: random.pick(['STRICT', 'PERMISSIVE', 'PERMISSIVE', 'PERMISSIVE', 'DISABLE', 'UNSET']) });
  const policy = (number: number) => {
    const action = random.pick(['ALLOW', 'ALLOW', 'ALLOW', 'DENY', 'DENY', 'AUDIT', 'CUSTOM']);
    const dryRun = action === 'CUSTOM' || random.chance(0.1);
    const spec = {
      ...random.pick([on(name), on(name), on(name), {}, on('another')]),
      action,
      provider: action === 'CUSTOM' ? { name: 'never-asked' } : undefined,
      rules: random.times(1, action === 'ALLOW' ? 3 : 1, () => randomRule(random, values, action === 'CUSTOM')),
    };
    const namespace = random.pick(['shop', 'shop', 'shop', 'istio-system']);
    return authorization(`${namespace}/policy-${number}`, spec, {
      annotations: { 'istio.io/dry-run': String(dryRun) },
    });
  };
  const jwtRule = (issuer: string) => ({
    issuer,
    jwks: JSON.stringify({ keys: [KEYS[issuer].jwk] }),
    audiences: random.maybe(0.3, () => random.some(['shop', 'bank'])),
    spaceDelimitedClaims: random.maybe(0.3, () => ['roles']),
  });
  const objects = [
    meshConfig({
      trustDomainAliases: random.maybe(0.3, () => ['old.example']),
      caCertificates: random.maybe(0.5, () => [{ trustDomains: ['partner.example'] }]),
      pathNormalization: { normalization: random.pick(NORMALIZATIONS) },
    }),
    machine(name, { ingress: [ingress(http, 'HTTP', applications[0]), ingress(tcp, 'TCP', applications[1])] }),
    serviceEntry(name, [
      [http, 'HTTP'],
      [tcp, 'TCP'],
    ]),
    destinationRule('forced/api', { host: `${name}.internal`, trafficPolicy: { tls: { mode: 'ISTIO_MUTUAL' } } }),
    random.maybe(0.3, () => peer('istio-system/default', { mtls: mode() })),
    random.maybe(0.3, () => peer('default', { mtls: mode() })),
    random.maybe(0.5, () => peer('own', { ...on(name), portLevelMtls: { [random.pick([http, tcp])]: mode() } })),
    random.maybe(0.7, () => tokens('login', { jwtRules: random.some(ISSUERS, 4).map(jwtRule) })),
    random.times(1, 4, policy),
  ];
  return { name, http, tcp, objects: objects.filter(Boolean) };
}
