import type { Address } from './connection.js';
import { headerMatches, inRange, metadataMatches, oneOf, stringMatches, templateMatches } from './matchers.js';

/** What Envoy's filters know of a connection or request. */
export interface Attributes {
  destination: Address;
  directRemoteIp?: string;
  remoteIp?: string;
  sni?: string;
  /** The URI in the client's certificate. */
  authenticated?: string;
  filterState: Record<string, string | undefined>;
  /** Absent in a network filter. */
  headers?: Record<string, string>;
  /** Dynamic metadata, by filter. Filters add to it. */
  metadata: Record<string, object>;
}

/** Permissions and principals, whose field names do not clash. */
function holds(condition, attributes: Attributes): boolean {
  const inner = (each) => holds(each, attributes);
  const path = attributes.headers?.[':path'].split('?')[0];
  return oneOf(condition, {
    any: () => true,
    andRules: ({ rules }) => rules.every(inner),
    orRules: ({ rules }) => rules.some(inner),
    notRule: (rule) => !inner(rule),
    andIds: ({ ids }) => ids.every(inner),
    orIds: ({ ids }) => ids.some(inner),
    notId: (id) => !inner(id),
    header: (matcher) => headerMatches(matcher, attributes.headers),
    urlPath: (matcher) => stringMatches(matcher.path, path),
    uriTemplate: ({ typedConfig }) => templateMatches(typedConfig.pathTemplate, path),
    destinationIp: (range) => inRange(range, attributes.destination.ip),
    destinationPort: (port) => port === attributes.destination.port,
    requestedServerName: (matcher) => stringMatches(matcher, attributes.sni ?? ''),
    metadata: (matcher) => metadataMatches(matcher, attributes.metadata),
    authenticated: ({ principalName }) => stringMatches(principalName, attributes.authenticated),
    filterState: ({ key, stringMatch }) => stringMatches(stringMatch, attributes.filterState[key]),
    directRemoteIp: (range) => inRange(range, attributes.directRemoteIp),
    remoteIp: (range) => inRange(range, attributes.remoteIp),
  });
}

export function matchingPolicies({ policies = {} }, attributes: Attributes) {
  const any = (conditions) => conditions.some((condition) => holds(condition, attributes));
  return Object.keys(policies)
    .sort()
    .filter((name) => any(policies[name].permissions) && any(policies[name].principals));
}

/** The HTTP or network RBAC filter. Shadow rules only leave metadata, which is how CUSTOM turns on `ext_authz`. */
export function rbacAdmits({ name, typedConfig }, attributes: Attributes) {
  const { rules, shadowRules, shadowRulesStatPrefix = '' } = typedConfig;
  const [shadow] = matchingPolicies(shadowRules ?? {}, attributes);
  if (shadow) {
    attributes.metadata[name] = {
      ...attributes.metadata[name],
      [`${shadowRulesStatPrefix}shadow_effective_policy_id`]: shadow,
    };
  }
  if (!rules || rules.action === 'LOG') return true;
  return matchingPolicies(rules, attributes).length > 0 === (rules.action !== 'DENY');
}
