import type { KeyObject } from 'node:crypto';
import type { Certificate } from '../../pki/certificate.js';
import type { WantedDomains } from '../../protocol/secret-names.js';
import type { Feed } from '../identity/feed.js';

/** What a proxy needs for TLS. An SVID is one. A gateway's may lack the roots, or hold nothing else. */
export interface Material {
  readonly key?: KeyObject;
  readonly chain: readonly Certificate[];
  readonly roots: readonly Certificate[];
  /** PEM. They go with the roots. */
  readonly crls?: string;
}

/** One resource that Envoy can ask for. */
export interface SdsSecret {
  readonly name: string;
  /** The debug page that lists it. */
  readonly scope: 'workload' | 'gateway';
  readonly part: 'chain' | 'roots';
  /** For roots that are kept apart by trust domain. */
  readonly domains?: WantedDomains;
  readonly feed: Pick<Feed<Material>, 'get' | 'watch'>;
}

/** Istio's names for a workload's own certificate and roots. */
export function workloadSecrets(feed: SdsSecret['feed']): SdsSecret[] {
  return [
    { name: 'default', scope: 'workload', part: 'chain', feed },
    { name: 'ROOTCA', scope: 'workload', part: 'roots', feed },
  ];
}

/** Istio's names for a gateway's. */
export function gatewaySecrets(name: string, feed: SdsSecret['feed']): SdsSecret[] {
  return [
    { name, scope: 'gateway', part: 'chain', feed },
    { name: `${name}-cacert`, scope: 'gateway', part: 'roots', feed },
  ];
}

export function certificatesOf({ feed, part }: SdsSecret): readonly Certificate[] {
  return feed.get()?.[part] ?? [];
}

export function crlsOf({ feed, part }: SdsSecret): string {
  return (part === 'roots' && feed.get()?.crls) || '';
}
