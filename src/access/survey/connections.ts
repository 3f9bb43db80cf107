import { groupBy, memoize, unique } from '../collections.js';
import { workloadsByNamespace } from '../evaluate/callers.js';
import { destinationRulesFor, destinationRulesOf, subsetOf, virtualServiceOf } from '../evaluate/destination-rules.js';
import { type Handshake, handshakeOf } from '../evaluate/handshake.js';
import { type Hop, hiddenBecause, type Sent, sentOn, type Via } from '../evaluate/outbound.js';
import { selects } from '../model/labels.js';
import type { DestinationRule, Mesh, Service, Workload } from '../model/mesh.js';
import { targetPortOf } from '../model/services.js';
import { identityOf, supposedCaller } from '../model/workloads.js';
import { type Inbound, inboundOf } from '../rules/inbound.js';
import { peerPoliciesOf } from '../rules/peer.js';
import type { Labels } from '../schemas/common.js';

export interface Connection extends Hop {
  readonly via: Via;
  readonly sent: Sent;
  readonly inbound: Inbound;
  readonly handshake: Handshake;
}

/** The workloads that follow DestinationRules for every call, by namespace. */
const envoyClients = memoize(({ workloads }: Mesh) => {
  const isPlain = ({ annotations }: Workload): boolean =>
    !Object.keys(annotations).some((key) => /^traffic\.sidecar\..*Outbound/.test(key));
  const clients = workloads.filter(
    (each) => (each.dataplane === 'sidecar' || each.dataplane === 'gateway') && isPlain(each),
  );
  return groupBy(clients, ({ namespace }) => namespace);
});

const hasMeshedWorkload = memoize(({ workloads }: Mesh) => workloads.some(({ dataplane }) => dataplane !== 'none'));

/**
 * One client for each way in which DestinationRules can treat a service: one in each namespace that has a rule for it
 * or is exported one, one for each selector, and one for everywhere else. So the work does not grow with the clients.
 */
export function typicalClients(mesh: Mesh, service: Service): Workload[] {
  const rules = destinationRulesFor(mesh, service);
  const clients = envoyClients(mesh);
  function clientIn(namespace: string, selector: Labels = {}): Workload[] {
    const isGiven = workloadsByNamespace(mesh).has(namespace) || namespace === mesh.config.rootNamespace;
    if (!isGiven) return [supposedCaller(identityOf(mesh.config.trustDomain, namespace, 'default'), selector)];
    const candidates = clients.get(namespace) ?? [];
    const fitting = ({ labels }: Workload): boolean => selects(selector, labels);
    const found =
      candidates.find((each) => fitting(each) && !service.workloads.includes(each)) ?? candidates.find(fitting);
    return found ? [found] : [];
  }
  const named = rules.flatMap(({ resource, exportTo }) => [
    resource.namespace,
    ...exportTo.filter((to) => /^\w/.test(to)),
  ]);
  const special = new Set([service.namespace, ...named]);
  // With nothing at all in the mesh, the clients that a DestinationRule is for must be missing from the input.
  let elsewhere =
    rules.length > 0 && !hasMeshedWorkload(mesh)
      ? [supposedCaller(identityOf(mesh.config.trustDomain, 'other', 'default'))]
      : [];
  for (const namespace of clients.keys()) {
    if (special.has(namespace)) continue;
    elsewhere = clientIn(namespace);
    break;
  }
  return unique([
    ...[...special].flatMap((namespace) => clientIn(namespace)),
    ...rules.flatMap(({ resource, selector }) => (selector ? clientIn(resource.namespace, selector) : [])),
    ...elsewhere,
  ]);
}

/** Undefined where the client does not know the service, or competing PeerAuthentications leave the outcome open. */
export function connect(mesh: Mesh, hop: Hop & { via: Via }): Connection | undefined {
  if (hiddenBecause(mesh, hop.client, hop.via)) return undefined;
  const possible = peerPoliciesOf(mesh, hop.server).map((peers) => {
    const sent = sentOn(mesh, hop, peers);
    const inbound = inboundOf(mesh, hop.server, hop.port, peers);
    const { client, server, port, via } = hop;
    return { client, server, port, via, sent, inbound, handshake: handshakeOf(mesh, hop, sent, inbound) };
  });
  return unique(possible.map(({ handshake }) => handshake.result)).length === 1 ? possible[0] : undefined;
}

/** Those that routes lead to, and those that set a policy of their own, since a route to them may not be in the input. */
function subsetsFor(mesh: Mesh, client: Workload, service: Service): (string | undefined)[] {
  const routed = virtualServiceOf(mesh, client, service)?.destinations.filter(({ host }) => host === service.host);
  const defined = destinationRulesOf(mesh, client, service).flatMap(({ subsets }) =>
    subsets.filter(({ trafficPolicy }) => trafficPolicy),
  );
  return unique([...(routed?.map(({ subset }) => subset) ?? [undefined]), ...defined.map(({ name }) => name)]);
}

function connectionsOf(mesh: Mesh, client: Workload, service: Service): Connection[] {
  return subsetsFor(mesh, client, service).flatMap((subset) => {
    const labels = subsetOf(destinationRulesOf(mesh, client, service), subset)?.labels ?? {};
    return service.workloads
      .filter((server) => selects(labels, server.labels))
      .flatMap((server) =>
        service.ports.flatMap((servicePort) => {
          const port = targetPortOf(servicePort, server);
          return (port && connect(mesh, { client, server, port, via: { service, servicePort, subset } })) || [];
        }),
      );
  });
}

const settingsOf = memoize(({ trafficPolicy, subsets }: DestinationRule) => JSON.stringify([trafficPolicy, subsets]));

/** The connections that typical clients make to each Service's endpoints, by server. */
export const connectionsByServer = memoize((mesh: Mesh) => {
  const connections = mesh.services.flatMap((service) => {
    const knows = (client: Workload): boolean =>
      service.ports.some((servicePort) => !hiddenBecause(mesh, client, { service, servicePort }));
    const clients = service.workloads.length > 0 ? typicalClients(mesh, service).filter(knows) : [];
    const alike = groupBy(
      clients,
      (client) =>
        `${destinationRulesOf(mesh, client, service).map(settingsOf)} ${virtualServiceOf(mesh, client, service)?.resource.id}`,
    );
    // Many namespaces may each have a copy of one rule. If the first copy does no harm, nor do the others.
    return [...alike.values()].flatMap(([first, ...others]) => {
      const own = connectionsOf(mesh, first as Workload, service);
      const isSound = own.every(
        ({ handshake, inbound }) =>
          handshake.result === 'mtls' || (handshake.result === 'plain' && inbound.proxy === 'none'),
      );
      return isSound ? own : [...own, ...others.flatMap((client) => connectionsOf(mesh, client, service))];
    });
  });
  return groupBy(connections, ({ server }) => server);
});

export function* connectionsEnding(mesh: Mesh, ...results: Handshake['result'][]): Generator<Connection> {
  for (const connections of connectionsByServer(mesh).values())
    yield* connections.filter(({ handshake }) => results.includes(handshake.result));
}
