import { parseSpiffeId, type SpiffeId } from '../../pki/spiffe-id.js';
import type { ControllerSettings } from './settings.js';

/** The names that istiod gives itself. */
export function istiodNames(
  { istioNamespace: namespace, istiodTls }: ControllerSettings,
  trustDomain: string,
): { readonly id: SpiffeId; readonly hosts: string[] } {
  const services = ['istiod', 'istiod-remote', 'istio-pilot', ...istiodTls.revisions.map((name) => `istiod-${name}`)];
  const hosts = [...new Set([...services.map((service) => `${service}.${namespace}.svc`), ...istiodTls.names])];
  return { id: parseSpiffeId(`spiffe://${trustDomain}/ns/${namespace}/sa/istiod`), hosts };
}
