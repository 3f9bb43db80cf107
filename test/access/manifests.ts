import { stringify } from 'yaml';
import { explainCall } from '../../src/access/explain.js';
import { parseMesh } from '../../src/access/load.js';

// Small builders for manifests. A name is `NAMESPACE/NAME`, or a name alone in the namespace `shop`.

export function object(apiVersion, kind, id, spec, metadata = {}) {
  const [name, namespace = 'shop'] = id.split('/').reverse();
  return { apiVersion, kind, metadata: { name, namespace, ...metadata }, spec };
}

const ofKind =
  (apiVersion, kind) =>
  (id, spec = {}, metadata = {}) =>
    object(apiVersion, kind, id, spec, metadata);
export const authorization = ofKind('security.istio.io/v1', 'AuthorizationPolicy');
export const peer = ofKind('security.istio.io/v1', 'PeerAuthentication');
export const tokens = ofKind('security.istio.io/v1', 'RequestAuthentication');
export const destinationRule = ofKind('networking.istio.io/v1', 'DestinationRule');
export const networking = (kind, id, spec, metadata = {}) => object('networking.istio.io/v1', kind, id, spec, metadata);

export const SIDECAR = { 'istio-injection': 'enabled' };
export const AMBIENT = { 'istio.io/dataplane-mode': 'ambient' };
export const namespace = (name, labels = {}) => ({ apiVersion: 'v1', kind: 'Namespace', metadata: { name, labels } });

export function deployment(id, { labels = {}, annotations = {}, account = '', ports = [] } = {}) {
  const name = id.split('/').at(-1);
  const spec = { serviceAccountName: account || name, containers: [{ name: 'app', image: 'app', ports }] };
  const template = { metadata: { labels: { app: name, ...labels }, annotations }, spec };
  return object('apps/v1', 'Deployment', id, { template });
}

export const HTTP = { name: 'http', port: 80, targetPort: 8080 };
export const TCP = { name: 'tcp', port: 5432 };

export function service(id, ports = [HTTP], spec = {}, metadata = {}) {
  return object('v1', 'Service', id, { selector: { app: id.split('/').at(-1) }, ports, ...spec }, metadata);
}

export function meshConfig(config) {
  const metadata = { name: 'istio', namespace: 'istio-system' };
  return { apiVersion: 'v1', kind: 'ConfigMap', metadata, data: { mesh: stringify(config) } };
}

export const authorizers = (names, settings = {}) =>
  meshConfig({
    extensionProviders: names.map((name) => ({
      name,
      envoyExtAuthzHttp: { service: `${name}.example`, port: '80', ...settings },
    })),
  });

const gatewayOf = (id, gatewayClassName, listeners, labels = {}) =>
  object('gateway.networking.k8s.io/v1', 'Gateway', id, { gatewayClassName, listeners }, { labels });
export const gateway = (id) => gatewayOf(id, 'istio', [{ name: 'http', port: 80, protocol: 'HTTP' }]);
export const waypoint = (id, labels = {}) =>
  gatewayOf(id, 'istio-waypoint', [{ name: 'mesh', port: 15008, protocol: 'HBONE' }], labels);

export const on = (app) => ({ selector: { matchLabels: { app } } });
export const onService = (name) => ({ targetRefs: [{ kind: 'Service', group: '', name }] });
export const from = (source) => ({ from: [{ source }] });
export const to = (operation) => ({ to: [{ operation }] });
export const when = (key, ...values) => ({ when: [{ key, values }] });
export const principal = (name, namespace = 'shop') => `cluster.local/ns/${namespace}/sa/${name}`;
export const WEB = from({ principals: [principal('web')] });

export const allow = (...rules) => authorization('allow', { ...on('api'), rules });
export const deny = (...rules) => authorization('deny', { ...on('api'), action: 'DENY', rules });
export const mode = (mode, id = 'default') => peer(id, { mtls: { mode } });
export const STRICT = mode('STRICT', 'istio-system/default');
export const portModes = (modes, spec = {}) =>
  peer('ports', {
    ...on('api'),
    ...spec,
    portLevelMtls: Object.fromEntries(Object.entries(modes).map(([port, mode]) => [port, { mode }])),
  });
export const clientTls = (mode, id = 'api', spec = {}) =>
  destinationRule(id, { host: 'api.shop.svc.cluster.local', trafficPolicy: { tls: { mode } }, ...spec });
export const ISSUER = 'https://login.example.com';
export const verifyTokens = (rule = {}) => tokens('login', { ...on('api'), jwtRules: [{ issuer: ISSUER, ...rule }] });

/** web and api in `shop`, with an HTTP and a TCP port; ops/cron with a sidecar; and legacy/batch outside the mesh. */
export const shop = (labels: Record<string, string> = SIDECAR) => [
  namespace('shop', labels),
  namespace('ops', SIDECAR),
  namespace('legacy'),
  ...['web', 'api', 'ops/cron', 'legacy/batch'].map((id) => deployment(id)),
  service('api', [HTTP, TCP]),
];

export const yamlOf = (...objects) =>
  objects
    .flat(2)
    .map((each) => (typeof each === 'string' ? each : stringify(each, { aliasDuplicateObjects: false })))
    .join('---\n');
export const meshOf = (...objects) => parseMesh([{ name: 'mesh.yaml', text: yamlOf(...objects) }]);

/** From web to api's HTTP port, unless the call says otherwise. */
export const explain = (objects, call = {}) =>
  explainCall(meshOf(shop(), objects), { from: 'shop/web', to: 'shop/api:80', ...call });

/** The verdict, with `+mtls` if the server sees an identity. */
export function verdict(objects, call = {}) {
  const { verdict, mtls } = explain(objects, call);
  return mtls ? `${verdict}+mtls` : verdict;
}
