import { addTo, memoize, unique } from '../collections.js';
import { admission } from '../evaluate/authorize.js';
import type { Target } from '../evaluate/call.js';
import { type Facts, reduce } from '../evaluate/reduce.js';
import type { AuthorizationPolicy, Mesh, Protocol, Rule, Workload } from '../model/mesh.js';
import { sidecarOf } from '../model/selection.js';
import { bindingsOf, targetPortOf } from '../model/services.js';
import { waypointOf } from '../model/waypoints.js';
import { type Chain, chainOf, rulesOf } from '../rules/chain.js';
import { type Condition, NEVER } from '../rules/condition.js';
import { chainsOfPort, enforcersOf, type Inbound, inboundOf } from '../rules/inbound.js';
import { peerPoliciesOf } from '../rules/peer.js';

/** A place where policy is enforced: a port of a workload with a proxy, or a Service's port at its waypoint. */
export interface EnforcedPort {
  readonly workload: Workload;
  readonly port: number;
  readonly protocol: Protocol;
  /** A way to call it. */
  readonly target: Target;
  readonly chains: readonly Chain[];
  /** Absent at a waypoint, and where competing PeerAuthentications leave the mode open. */
  readonly inbound?: Inbound;
}

/** For a workload that declares no port, so that its policies are still tried on something. */
const STAND_IN_PORT = 8080;

export function declaredPortsOf(mesh: Mesh, workload: Workload): number[] {
  return unique([
    ...bindingsOf(mesh, workload).map(({ port }) => port),
    ...(workload.listeners ?? sidecarOf(mesh, workload)?.ingress ?? []).map(({ port }) => port),
    ...workload.ports.map(({ number }) => number),
  ]);
}

/** A gateway's own health and metrics ports are outside its listeners. */
const isProxyPort = (port: number): boolean => [15020, 15021, 15090].includes(port);

function portsOf(mesh: Mesh, workload: Workload): EnforcedPort[] {
  if (workload.dataplane === 'none' || workload.dataplane === 'waypoint') return [];
  const possiblePeers = peerPoliciesOf(mesh, workload);
  const exceptions = possiblePeers.flatMap((peers) => [...(peers.workload?.ports.keys() ?? [])]);
  const bindings = bindingsOf(mesh, workload);
  const servicePorts = bindings.map(({ servicePort }) => servicePort.number);
  const known = workload.listeners?.length
    ? workload.listeners.map(({ port }) => port)
    : [...declaredPortsOf(mesh, workload), ...exceptions.filter((port) => !servicePorts.includes(port))];
  const ports = unique(known).filter((port) => !isProxyPort(port));
  return (ports.length > 0 ? ports : [STAND_IN_PORT]).map((port) => {
    const inbounds = possiblePeers.map((peers) => inboundOf(mesh, workload, port, peers));
    const first = inbounds[0] as Inbound;
    const binding = bindings.find((each) => each.port === port);
    return {
      workload,
      port,
      protocol: first.protocol,
      target: binding ? { service: binding.service, servicePort: binding.servicePort } : { workload, port },
      chains: chainsOfPort(mesh, first),
      inbound: inbounds.every(({ mode }) => mode === first.mode) ? first : undefined,
    };
  });
}

export const portsByWorkload = memoize((mesh: Mesh) => {
  const ports = new Map(mesh.workloads.map((workload) => [workload, portsOf(mesh, workload)]));
  for (const service of mesh.services) {
    const use = waypointOf(mesh, service);
    if (use?.status !== 'used') continue;
    for (const servicePort of service.ports) {
      const { number: port, protocol } = servicePort;
      const chains = enforcersOf(protocol).map((enforcer) => chainOf(mesh, use.waypoint, enforcer, service));
      addTo(ports, use.waypoint, { workload: use.waypoint, port, protocol, target: { service, servicePort }, chains });
    }
  }
  return ports;
});

const portsByPolicy = memoize((mesh: Mesh) => {
  const ports = new Map<AuthorizationPolicy, EnforcedPort[]>();
  for (const port of [...portsByWorkload(mesh).values()].flat()) {
    const policies = port.chains.flatMap(({ custom, deny, allow }) => [...custom, ...deny, ...allow]);
    for (const policy of unique(policies.map(({ policy }) => policy))) addTo(ports, policy, port);
  }
  return ports;
});

/** Where a policy decides calls. An AUDIT or a dry run decides none. */
export function portsUnder(mesh: Mesh, policy: AuthorizationPolicy): readonly EnforcedPort[] {
  return portsByPolicy(mesh).get(policy) ?? [];
}

/** The chain that most calls to a port meet: on a sniffed port, the HTTP one. */
export const mainChainOf = ({ chains }: EnforcedPort): Chain => chains[0] as Chain;

export function conditionOf(
  mesh: Mesh,
  policy: AuthorizationPolicy,
  rule: Rule,
  { enforcer }: Pick<Chain, 'enforcer'>,
): Condition {
  return rulesOf(mesh, policy, enforcer).rules[policy.rules.indexOf(rule)]?.condition ?? NEVER;
}

/** Only the port, and who calls if that is given: a workload over mTLS, or null for a connection with no identity. */
export function factsAt({ port }: EnforcedPort, caller?: Workload | null): Facts {
  return (attribute) => {
    if (attribute === 'destination.port') return [String(port)];
    if (caller === undefined || (attribute !== 'source.principal' && attribute !== 'source.namespace'))
      return undefined;
    return caller ? [attribute === 'source.principal' ? caller.identity : caller.namespace] : [];
  };
}

/** The requests that a port admits from a caller with no identity. */
export const anonymousAdmission = memoize((port: EnforcedPort) =>
  reduce(admission(mainChainOf(port)), factsAt(port, null)),
);

export function describePort({ workload, port, target }: EnforcedPort): string {
  const isAtWaypoint = workload.dataplane === 'waypoint' && 'service' in target;
  return `port ${port} of ${isAtWaypoint ? `${target.service.id} at its waypoint` : workload.id}`;
}

/** The workloads' ports behind a waypoint's. Any other port stands for itself. */
export function portsBehind(mesh: Mesh, enforced: EnforcedPort): EnforcedPort[] {
  const { workload, target } = enforced;
  if (workload.dataplane !== 'waypoint' || !('service' in target)) return [enforced];
  return target.service.workloads.flatMap((server) => {
    const behind = portsByWorkload(mesh).get(server) ?? [];
    return behind.filter(({ port, chains }) => chains.length > 0 && port === targetPortOf(target.servicePort, server));
  });
}

export function takesPlaintext({ inbound }: EnforcedPort): boolean {
  return (inbound?.proxy === 'sidecar' || inbound?.proxy === 'ambient') && inbound.mode !== 'STRICT';
}
