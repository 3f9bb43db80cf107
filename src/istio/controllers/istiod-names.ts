import { parseSpiffeId, type SpiffeId } from '../../pki/spiffe-id.js';
import type { ControllerSettings } from './settings.js';

/** The Secret that istiod's chart mounts its certificate from. */
export const ISTIOD_TLS = 'istiod-tls';

export interface IstiodNames {
  readonly id: SpiffeId;
  readonly hosts: string[];
  /** Matches the host of any revision, and captures the revision. */
  readonly revisionHost: RegExp;
}

/** The names that istiod gives itself, with those of the revisions in the settings and of any that were `found`. */
export function istiodNames(
  { istioNamespace: namespace, istiodTls }: ControllerSettings,
  trustDomain: string,
  found: readonly string[] = [],
): IstiodNames {
  const revisions = [...istiodTls.revisions, ...found].map((name) => `istiod-${name}`);
  const services = ['istiod', 'istiod-remote', 'istio-pilot', ...revisions];
  return {
    id: parseSpiffeId(`spiffe://${trustDomain}/ns/${namespace}/sa/istiod`),
    hosts: [...new Set([...services.map((service) => `${service}.${namespace}.svc`), ...istiodTls.names])],
    revisionHost: new RegExp(`^istiod-([^.]+)\\.${namespace}\\.svc$`),
  };
}
