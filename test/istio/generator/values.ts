import type { Choices } from './choices.js';
import { PORT_NUMBERS, type Topology } from './topology.js';

// What a policy may say in each field: values that calls carry, wildcards over them, and near misses.

const ADDRESSES = ['10.1.0.0/24', '10.1.2.0/23', '10.1.0.0/16', '10.1.1.0/29', '10.96.0.0/24', '192.0.2.0/24'];
const FIELD_OF_KEY = {
  'source.principal': 'principals',
  'source.namespace': 'namespaces',
  'source.serviceAccount': 'serviceAccounts',
  'source.trustDomain': 'trustDomains',
  'source.ip': 'ipBlocks',
  'remote.ip': 'ipBlocks',
  'destination.ip': 'ipBlocks',
  remoteIpBlocks: 'ipBlocks',
  'destination.port': 'ports',
  'request.auth.principal': 'requestPrincipals',
  'request.headers[X-Team]': 'request.headers[x-team]',
};

const FIXED = {
  ports: PORT_NUMBERS.map(String),
  methods: ['GET', 'GET', 'POST', 'DELETE', 'P*', '*', 'get'],
  paths: [
    ...['/', '/admin', '/admin', '/admin*', '/admin/*', '/api/*', '*/items', '*', '/api/*/items'],
    ...['/api/{*}/items', '/api/{**}', '/{*}', '/{**}/items', '/admin/{*}'],
  ],
  requestPrincipals: [
    ...['*', '*', 'https://id.example/alice', 'https://id.example/*', 'https://id.example/a*', '*/bob', '*ice'],
    ...[
      'https://login.example//*',
      'https://login.example/*',
      'issuer@*',
      '*.example/alice',
      'https://id.example/team/carol',
    ],
  ],
  'request.auth.audiences': ['shop', 'bank', 'ma*', '*'],
  'request.auth.presenter': ['portal', '*li', '*'],
  'request.auth.claims[groups]': ['admins', 'staff', 'adm*', '*'],
  'request.auth.claims[scope]': ['read', 'write', 'read write'],
  'request.auth.claims[roles]': ['owner', 'editor', 'owner editor'],
  'request.auth.claims[sub]': ['alice', 'team/*', '*ob'],
  'request.auth.claims[realm][tier]': ['gold', 'sil*', '*'],
  'request.headers[x-team]': ['red', 'blue', 're*', '*ue', '*', 'Red'],
};

export function valuesOf(name: string, topology: Topology, random: Choices): string[] {
  const { trustDomain, workloads, waypoints, services } = topology;
  const { namespace, account, ip } = random.pick([
    ...workloads,
    ...waypoints.map((each) => ({ ...each, account: each.name })),
  ]);
  const service = random.pick(services);
  const domain = random.pick([
    trustDomain,
    trustDomain,
    'cluster.local',
    'old.example',
    'old.example',
    'other.example',
  ]);
  const values = {
    ...FIXED,
    principals: [
      ...[domain, trustDomain, '*', '*.example'].map((start) => `${start}/ns/${namespace}/sa/${account}`),
      ...[`${domain}/ns/${namespace}/sa/*`, `${domain}/ns/${namespace}/sa/web*`, `${domain}/ns/${namespace}/*`],
      ...[`${domain}/*`, `*/sa/${account}`, '*', `${domain}/ns/*/sa/${account}`],
      `spiffe://${trustDomain}/ns/${namespace}/sa/${account}`,
    ],
    namespaces: [namespace, namespace, namespace, 'shop*', '*shop', '*', 'b*p', '*api'],
    serviceAccounts: [`${namespace}/${account}`, `${namespace}/web`, account],
    trustDomains: [domain, domain, '*.example', 'cluster*', '*'],
    ipBlocks: [ip, ...ADDRESSES],
    hosts: [
      service.host,
      `${service.name}.*`,
      `*.${service.namespace}.svc.cluster.local`,
      'WEB*',
      '*:80',
      '*.local',
      '*',
    ],
    'connection.sni': [`*.${service.namespace}.svc.cluster.local`, 'outbound_.80_*', service.host, '*'],
  };
  const field = FIELD_OF_KEY[name] ?? name;
  // A topology may have values of its own for a field.
  return topology.own?.[field]?.(values[field]) ?? values[field];
}
