import type { Request } from '../generator/calls.js';
import { authenticate } from './jwt.js';
import { metadataMatches } from './matchers.js';
import { normalizedPath } from './path.js';
import { type Attributes, rbacAdmits } from './rbac.js';

// Runs a chain's network filters and HTTP filters.

/** Telemetry and the like, which refuse nothing. */
const NEUTRAL =
  /stats|metadata_exchange|peer_metadata|\.fault$|\.cors$|\.router$|set_filter_state|connect_authority|set_dst_address/;

export interface Passage {
  /** Set when a filter ends the call. */
  refusal?: 'deny' | 'fails';
  /** An external authoriser was asked on the way. */
  asked?: boolean;
  cluster?: string;
  /** What the `istio.alpn` filter offers upstream. */
  alpn?: string[];
  request?: Request;
}

function clusterFor({ virtualHosts = [], ignorePortInHostMatching }, { host }: Request) {
  const name = (ignorePortInHostMatching ? host.replace(/:\d+$/, '') : host).toLowerCase();
  const withDomain = (domain: string) => virtualHosts.find(({ domains }) => domains.includes(domain));
  return (withDomain(name) ?? withDomain('*'))?.routes[0].route?.cluster;
}

function enterHttp(manager, routes, attributes: Attributes, passage: Passage) {
  if (manager.useRemoteAddress || manager.xffNumTrustedHops) throw new Error('the oracle knows no trusted proxies');
  const request = { ...passage.request, path: normalizedPath(manager, passage.request.path) };
  const { method, path, host, headers } = request;
  attributes.headers = { ...headers, ':method': method, ':path': path, ':authority': host };
  attributes.remoteIp = headers['x-forwarded-for']?.split(',').at(-1).trim() ?? attributes.remoteIp;
  const routeConfig = manager.routeConfig ?? routes.find(({ name }) => name === manager.rds.routeConfigName);
  Object.assign(passage, { request, cluster: clusterFor(routeConfig, request) });
}

/** `opaque` says that the payload is still inside TLS. */
export function runFilters(filters, routes, attributes: Attributes, request: Request | undefined, opaque = false) {
  const passage: Passage = { request };
  function run(filter) {
    const { name, typedConfig: config } = filter;
    if (name.endsWith('.rbac')) {
      if (!rbacAdmits(filter, attributes)) passage.refusal = 'deny';
    } else if (name.endsWith('.ext_authz')) {
      passage.asked ||= metadataMatches(config.filterEnabledMetadata, attributes.metadata);
    } else if (name.endsWith('.jwt_authn')) {
      const outcome = authenticate(config, passage.request.claims);
      if (!outcome) passage.refusal = 'deny';
      else attributes.metadata[name] = outcome.metadata;
      if (!outcome?.forwarded) passage.request = { ...passage.request, claims: undefined };
    } else if (name === 'istio.alpn') {
      passage.alpn = config.alpnOverride.find(({ upstreamProtocol }) => upstreamProtocol === 'HTTP11').alpnOverride;
    } else if (name.endsWith('.tcp_proxy')) {
      passage.cluster = config.cluster;
    } else if (name.endsWith('.http_connection_manager')) {
      if (opaque || !request) passage.refusal = 'fails';
      else enterHttp(config, routes, attributes, passage);
      runAll(config.httpFilters);
    } else if (!NEUTRAL.test(name)) {
      throw new Error(`the oracle cannot interpret the filter ${name}`);
    }
  }
  function runAll(list) {
    for (const filter of list) if (!passage.refusal) run(filter);
  }
  runAll(filters);
  return passage;
}
