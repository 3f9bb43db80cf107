import { unique } from '../collections.js';
import type { MeshConfig } from '../schemas/mesh-config.js';

export function ownTrustDomains({ trustDomain, trustDomainAliases }: MeshConfig): string[] {
  return [trustDomain, ...trustDomainAliases];
}

/** Those whose certificates a proxy accepts. */
export function trustedDomains(config: MeshConfig): string[] {
  return [...ownTrustDomains(config), ...config.caCertificates.flatMap(({ trustDomains }) => trustDomains)];
}

const endsLike = (domain: string, pattern: string): boolean =>
  pattern.startsWith('*') && domain.endsWith(pattern.slice(1));
const startsLike = (domain: string, pattern: string): boolean =>
  pattern.endsWith('*') && domain.startsWith(pattern.slice(0, -1));
const overlap = (a: string, b: string): boolean =>
  a === b || endsLike(a, b) || endsLike(b, a) || startsLike(a, b) || startsLike(b, a);

/** Istio rewrites a principal of exactly five segments in one of the mesh's domains, or cluster.local, to all of them. */
export function expandPrincipal(principal: string, domains: readonly string[]): string[] {
  const [domain = '', ...path] = principal.split('/');
  const isOurs = domain === 'cluster.local' || domains.some((own) => overlap(domain, own));
  if (path.length !== 4 || domain === '*' || !isOurs) return [principal];
  return unique(domains.map((own) => (endsLike(own, domain) ? principal : [own, ...path].join('/'))));
}

export function expandTrustDomain(value: string, domains: readonly string[]): readonly string[] {
  return domains.includes(value) ? domains : [value];
}
