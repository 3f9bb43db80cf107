import type { Labels } from '../schemas/common.js';
import type { PodSpec } from '../schemas/kubernetes.js';
import { GATEWAY_NAME, TLS_MODE } from './labels.js';
import type { Dataplane, Resource } from './mesh.js';

export interface Pod {
  readonly namespace: string;
  readonly labels: Labels;
  readonly annotations: Labels;
  readonly spec: PodSpec;
  /** A kubelet has run it, so injection has already happened or not. */
  readonly running: boolean;
}

const NEVER_INJECTED = ['kube-system', 'kube-public', 'kube-node-lease', 'local-path-storage'];
const DATAPLANE_MODE = 'istio.io/dataplane-mode';

/** Which proxy, if any, carries a pod's traffic. In a Namespace that is not given, a sidecar is assumed. */
export function dataplaneOf(pod: Pod, namespace: Resource | undefined): { dataplane: Dataplane; assumed?: boolean } {
  const { labels, annotations, spec } = pod;
  const proxy = [...spec.containers, ...spec.initContainers].find(({ name }) => name === 'istio-proxy');
  if (labels['gateway.istio.io/managed'] === 'istio.io-mesh-controller' || proxy?.args.includes('waypoint'))
    return { dataplane: 'waypoint' };
  if (proxy?.args.includes('ztunnel')) return { dataplane: 'none' };
  if (isGateway(pod) || proxy?.args.includes('router')) return { dataplane: 'gateway' };
  // A template may have an istio-proxy container only to adjust the one that would be injected.
  const injected = proxy && (pod.running || !['', 'auto'].includes(proxy.image));
  if (injected || 'sidecar.istio.io/status' in annotations || labels[TLS_MODE] === 'istio')
    return { dataplane: 'sidecar' };
  if (spec.hostNetwork) return { dataplane: 'none' };

  const injection = pod.running ? false : injectionOf(pod, namespace);
  if (injection) return { dataplane: 'sidecar' };
  const mode = labels[DATAPLANE_MODE] ?? namespace?.labels[DATAPLANE_MODE];
  if (mode === 'ambient' || annotations['ambient.istio.io/redirection'] === 'enabled') return { dataplane: 'ambient' };
  const isOpen = injection === undefined && !namespace && mode === undefined;
  return isOpen ? { dataplane: 'sidecar', assumed: true } : { dataplane: 'none' };
}

function isGateway({ labels, annotations, spec }: Pod): boolean {
  const [first, ...others] = spec.containers;
  const isOnlyProxy =
    first?.name === 'istio-proxy' && first.image !== '' && (others.length === 0 || GATEWAY_NAME in labels);
  return (
    isOnlyProxy ||
    (annotations['inject.istio.io/templates']?.includes('gateway') ?? false) ||
    /^(ingress|egress|eastwest)(gateway)?$/.test(labels.istio ?? '')
  );
}

/** What the webhook's selectors and the injector decide between them, or undefined if no label speaks. */
function injectionOf({ namespace: name, labels, annotations }: Pod, namespace?: Resource): boolean | undefined {
  const own = labels['sidecar.istio.io/inject'];
  const ofNamespace = namespace?.labels['istio-injection'];
  if (NEVER_INJECTED.includes(name) || (own ?? annotations['sidecar.istio.io/inject']) === 'false') return false;
  if (ofNamespace !== undefined) return ofNamespace === 'enabled';
  // The annotation alone cannot turn injection on: a webhook selects by labels.
  return own === 'true' || 'istio.io/rev' in labels || 'istio.io/rev' in (namespace?.labels ?? {}) || undefined;
}

/** A pod's labels once Istio has added its own, which selectors may use. */
export function labelsAfterInjection(labels: Labels, name: string, dataplane: Dataplane): Labels {
  if (dataplane === 'none' || dataplane === 'ambient') return labels;
  return {
    ...(dataplane === 'sidecar' && { [TLS_MODE]: 'istio' }),
    'service.istio.io/canonical-name': labels['app.kubernetes.io/name'] ?? labels.app ?? name,
    'service.istio.io/canonical-revision': labels['app.kubernetes.io/version'] ?? labels.version ?? 'latest',
    ...labels,
  };
}
