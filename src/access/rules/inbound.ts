import { unique } from '../collections.js';
import type { Listener, Mesh, Protocol, Workload } from '../model/mesh.js';
import { isMachine, sidecarOf } from '../model/selection.js';
import { bindingsOf } from '../model/services.js';
import { type Chain, chainOf, type Enforcer } from './chain.js';
import { type PeerMode, type PeerPolicies, sidecarMode, ztunnelMode } from './peer.js';

/** How one port of one workload takes calls. */
export interface Inbound extends PeerMode {
  readonly workload: Workload;
  readonly port: number;
  /** Which proxy stands before the port. It is `none` for a port that a sidecar is told to leave alone. */
  readonly proxy: Workload['dataplane'];
  readonly protocol: Protocol;
  readonly serverFirst: boolean;
  /** A gateway's servers on this port. PeerAuthentication has no say there. */
  readonly listeners: readonly Listener[];
  /** The addresses at which the proxy may see a call arrive. */
  readonly destinations: readonly string[];
  /** Why what this port does cannot be worked out. */
  readonly doubt?: string;
}

export function inboundOf(mesh: Mesh, workload: Workload, port: number, peers: PeerPolicies): Inbound {
  const { dataplane } = workload;
  const servicePorts = bindingsOf(mesh, workload)
    .filter((binding) => binding.port === port)
    .map(({ servicePort }) => servicePort);
  const listeners = workload.listeners?.filter((listener) => listener.port === port) ?? [];
  // A Sidecar's ingress replaces the listeners that Services would give.
  const ingress = sidecarOf(mesh, workload)?.ingress ?? [];
  const own = ingress.filter((listener) => listener.port === port);
  const declaring = listeners.length > 0 ? listeners : ingress.length > 0 ? own : servicePorts;
  // Whether a gateway reads the HTTP in a port named https is up to its Gateway.
  const isOpen = dataplane === 'gateway' && listeners.length === 0;
  const protocols = unique(declaring.map(({ protocol }) => (isOpen && protocol === 'tcp' ? 'auto' : protocol)));
  const proxy = dataplane === 'sidecar' && !capturesInbound(workload, port) ? 'none' : dataplane;

  const machine = isMachine(mesh, workload);
  const bind = machine && own[0]?.bind;
  let doubt: string | undefined;
  if (own.some(({ terminatesTls }) => terminatesTls))
    doubt = `the Sidecar of ${workload.id} terminates TLS itself, which is not modelled`;
  if (machine && own.length === 0)
    doubt = `the Sidecar of ${workload.id} has no ingress for port ${port}, so no proxy guards whatever listens there`;
  const { mode, setBy } = dataplane === 'ambient' ? ztunnelMode(peers, port) : sidecarMode(peers, port);
  return {
    mode,
    setBy,
    workload,
    port,
    proxy,
    // Where declarations conflict, either may win.
    protocol: protocols.length === 1 ? (protocols[0] as Protocol) : 'auto',
    serverFirst: servicePorts.some(({ serverFirst }) => serverFirst),
    listeners,
    destinations: bind && bind !== '0.0.0.0' && bind !== '::' ? [bind] : workload.addresses,
    doubt,
  };
}

export function listed(annotation: string | undefined): string[] {
  return (
    annotation
      ?.split(',')
      .map((entry) => entry.trim())
      .filter(Boolean) ?? []
  );
}

function capturesInbound({ annotations }: Workload, port: number): boolean {
  const included = listed(annotations['traffic.sidecar.istio.io/includeInboundPorts'] ?? '*');
  if (!included.includes('*')) return included.includes(String(port));
  return !listed(annotations['traffic.sidecar.istio.io/excludeInboundPorts']).includes(String(port));
}

export function enforcersOf(protocol: Protocol): Enforcer[] {
  return protocol === 'auto' ? ['http', 'tcp'] : [protocol];
}

/** The chains that a call to a port may meet: two where the protocol is sniffed, and none without a proxy. */
export function chainsOfPort(mesh: Mesh, { workload, proxy, protocol }: Inbound): Chain[] {
  if (proxy === 'none') return [];
  const enforcers: Enforcer[] = proxy === 'ambient' ? ['ztunnel'] : enforcersOf(protocol);
  return enforcers.map((enforcer) => chainOf(mesh, workload, enforcer));
}
