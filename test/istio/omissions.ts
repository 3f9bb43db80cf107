import { parse, stringify } from 'yaml';
import type { Manifest } from './generator/manifests.js';

// Each omission hides one setting from Castellan alone. If the comparison then still finds nothing, it would not find
// a fault in how we read that setting either.

type Omission = (objects: Manifest[]) => Manifest[];

const withNegations = (names: string[]) =>
  names.flatMap((name) => [name, `not${name[0].toUpperCase()}${name.slice(1)}`]);

const FIELDS = {
  PeerAuthentication: ['mtls', 'portLevelMtls', 'creationTimestamp'],
  DestinationRule: ['tls', 'portLevelSettings', 'subjectAltNames', 'exportTo', 'workloadSelector'],
  Sidecar: ['egress'],
  RequestAuthentication: ['jwtRules', 'selector', 'targetRefs', 'audiences', 'spaceDelimitedClaims'],
  AuthorizationPolicy: [
    ...['selector', 'targetRef', 'targetRefs', 'action', 'istio.io/dry-run', 'values', 'notValues'],
    'serviceAccounts',
    ...withNegations(['principals', 'namespaces', 'trustDomains', 'requestPrincipals']),
    ...withNegations(['ipBlocks', 'remoteIpBlocks', 'ports', 'methods', 'paths', 'hosts']),
  ],
  Namespace: ['istio.io/use-waypoint'],
  Service: ['istio.io/use-waypoint', 'appProtocol'],
  Gateway: ['istio.io/waypoint-for', 'allowedRoutes'],
};
const MESH_CONFIG = [
  'rootNamespace',
  'trustDomain',
  'trustDomainAliases',
  'enableAutoMtls',
  'pathNormalization',
  'extensionProviders',
];

const without = <T>(value: T, field: string): T =>
  JSON.parse(JSON.stringify(value, (key, inner) => (key === field ? undefined : inner)));
const inKind =
  (kind: string, change: (object: Manifest) => Manifest): Omission =>
  (objects) =>
    objects.map((object) => (object.kind === kind ? change(object) : object));

export const OMISSIONS: [string, Omission][] = [
  ...Object.entries(FIELDS).flatMap(([kind, fields]) =>
    fields.map((field): [string, Omission] => [
      `${field} in ${kind}`,
      inKind(kind, (object) => without(object, field)),
    ]),
  ),
  ...MESH_CONFIG.map((field): [string, Omission] => [
    `${field} in the mesh config`,
    inKind('ConfigMap', (object) => ({
      ...object,
      data: { mesh: stringify(without(parse(object.data.mesh), field)) },
    })),
  ]),
];
