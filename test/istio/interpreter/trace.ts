import type { Generated } from '../cluster/generated.js';
import type { Call } from '../generator/calls.js';
import type { Topology } from '../generator/topology.js';
import type { Connection } from './connection.js';
import { inbound, outbound, type Received } from './envoy.js';
import { upstreamsOf } from './upstream.js';
import { ztunnelRefusal, ztunnelRoutes } from './ztunnel.js';

// Follows a call from proxy to proxy. Of the topology it reads only what Kubernetes decides: addresses, service
// accounts, and which pods have a proxy. Every policy decision comes from what istiod generated.

export interface Ending {
  verdict: 'allow' | 'deny' | 'fails';
  /** What received the call after it left the client's pod, and the identity that each saw. */
  hops: { plane: string; peer?: string }[];
}

/** Every way in which a call can end: one for each endpoint, and for each answer of an external authoriser. */
export function trace(topology: Topology, { envoys, ztunnel }: Generated, { from, to, port, request }: Call): Ending[] {
  const { trustDomain, workloads, waypoints, services } = topology;
  const pods = [...workloads, ...waypoints.map((each) => ({ ...each, account: each.name, plane: 'waypoint' }))];
  const identityOf = ({ namespace, account }) => `spiffe://${trustDomain}/ns/${namespace}/sa/${account}`;
  const end = (verdict: Ending['verdict']): Ending[] => [{ verdict, hops: [] }];
  // An application is taken to speak ordinary TLS if it is sent that. It has no certificate for the mesh's mTLS.
  const application = ({ tls }: Pick<Connection, 'tls'>) => end(tls?.identity ? 'fails' : 'allow');
  // A policy may refuse mTLS that nothing terminated, but that call would have failed anyway.
  const lost = ({ tls }: Pick<Connection, 'tls'>) => (tls?.identity ? end('fails') : []);

  function arrive(ip: string, connection: Connection): Ending[] {
    const pod = pods.find((each) => each.ip === ip);
    const at = (peer: string | undefined, endings: Ending[]) =>
      endings.map(({ verdict, hops }) => ({ verdict, hops: [{ plane: pod.plane, peer }, ...hops] }));
    if (pod.plane === 'none') return at(undefined, connection.tunnelPeer ? end('fails') : application(connection));
    if (pod.plane === 'ambient') {
      const refusal = ztunnelRefusal(ztunnel, connection);
      return at(connection.tunnelPeer, [...lost(connection), ...(refusal ? end(refusal) : application(connection))]);
    }
    const received = inbound(envoys[ip], identityOf(pod), connection);
    const onward = () => (pod.plane === 'waypoint' ? forward(pod, connection, received) : application(received));
    return at(received.peer, [
      ...(received.asked ? end('deny') : []),
      ...lost(received),
      ...(received.refusal ? end(received.refusal) : onward()),
    ]);
  }

  /** Over the pod network, where kube-proxy turns a Service's address into a pod's. */
  function dial(connection: Connection): Ending[] {
    const { destination } = connection;
    const service = services.find(({ clusterIp }) => clusterIp === destination.ip);
    if (!service) return arrive(destination.ip, connection);
    const { target } = service.ports.find((each) => each.port === destination.port);
    return service.backends.flatMap(({ ip }) => arrive(ip, { ...connection, destination: { ip, port: target } }));
  }

  function forward(pod, { destination: original }: Connection, { cluster, alpn, request }: Received): Ending[] {
    const identity = identityOf(pod);
    const upstreams = upstreamsOf(envoys[pod.ip], cluster, { identity, original, alpn });
    if (upstreams.length === 0) return end('fails');
    return upstreams.flatMap(({ destination, tunnelled, tls }) => {
      const connection = { source: pod.ip, destination, tls, request };
      return tunnelled ? arrive(destination.ip, { ...connection, tunnelPeer: identity }) : dial(connection);
    });
  }

  function send(connection: Connection): Ending[] {
    if (from.plane === 'none') return dial(connection);
    if (from.plane === 'sidecar') {
      const received = outbound(envoys[from.ip], identityOf(from), connection);
      return received.refusal ? end(received.refusal) : forward(from, connection, received);
    }
    return ztunnelRoutes(ztunnel, connection.destination).flatMap(({ destination, tunnel }) =>
      tunnel
        ? arrive(tunnel, { ...connection, destination, tunnelPeer: identityOf(from) })
        : dial({ ...connection, destination }),
    );
  }

  const addresses = to.clusterIp === 'None' ? to.backends.map(({ ip }) => ip) : [to.clusterIp];
  return addresses.flatMap((ip) => send({ source: from.ip, destination: { ip, port }, request }));
}
