import { unique } from '../collections.js';
import { all, any, type Condition, equals, match, NEVER, not } from '../rules/condition.js';
import { ownTrustDomains, trustedDomains } from '../rules/trust-domains.js';
import type { MeshConfig } from '../schemas/mesh-config.js';
import type { Message } from './config.js';
import { type Layer, rbacFilter } from './filters.js';
import { rbacPolicy } from './rbac.js';
import type { IngressPort } from './sidecar.js';

const AUTHENTICATED = match('source.principal', [{ type: 'nonEmpty' }]);

const inDomain = (domain: string): Condition =>
  match('source.principal', [{ type: 'prefix', value: `spiffe://${domain}/` }]);
const onAny = (ports: readonly IngressPort[]): Condition =>
  any(ports.map(({ port }) => equals('destination.port', String(port))));

/** Refuses requests on an open connection that its port would no longer accept. */
export function httpPeerFilter(config: MeshConfig, ports: readonly IngressPort[]): Message {
  return refusing('http', {
    'port-closed': not(onAny(ports)),
    'mtls-required': all([onAny(ports.filter(({ mode }) => mode === 'STRICT')), not(AUTHENTICATED)]),
    'trust-domain-unknown': all([AUTHENTICATED, not(any(trustedDomains(config).map(inDomain)))]),
    'several-trust-domains': inSeveralDomains(config),
  });
}

export function tcpPeerFilter(config: MeshConfig): Message[] {
  const condition = inSeveralDomains(config);
  return condition === NEVER ? [] : [refusing('network', { 'several-trust-domains': condition })];
}

/** Envoy picks the roots by one URI of a certificate, and a rule matches any. So a partner's CA could add one of ours. */
function inSeveralDomains(config: MeshConfig): Condition {
  const domains = unique(trustedDomains(config));
  const foreign = domains.filter((domain) => !ownTrustDomains(config).includes(domain));
  const othersThan = (domain: string): Condition => any(domains.filter((each) => each !== domain).map(inDomain));
  return any(foreign.map((domain) => all([inDomain(domain), othersThan(domain)])));
}

function refusing(layer: Layer, conditions: Record<string, Condition>): Message {
  const possible = Object.entries(conditions).filter(([, condition]) => condition !== NEVER);
  const policies = Object.fromEntries(possible.map(([name, condition]) => [name, rbacPolicy(condition)]));
  return rbacFilter(layer, 'peer', { rules: { action: 'DENY', policies } });
}
