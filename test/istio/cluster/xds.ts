import { fromJson, toBinary } from '@bufbuild/protobuf';
import { BinaryWriter, WireType } from '@bufbuild/protobuf/wire';
import { StructSchema } from '@bufbuild/protobuf/wkt';
import { Client, credentials } from '@grpc/grpc-js';

// Subscribes over ADS as a proxy does, then reads what istiod generates for that connection as JSON from its debug
// page. That saves carrying Envoy's protos.

const ADS = '/envoy.service.discovery.v3.AggregatedDiscoveryService/StreamAggregatedResources';
const TYPES = {
  listeners: 'listener.v3.Listener',
  clusters: 'cluster.v3.Cluster',
  routes: 'route.v3.RouteConfiguration',
  endpoints: 'endpoint.v3.ClusterLoadAssignment',
};

export interface EnvoyNode {
  type: 'sidecar' | 'waypoint' | 'router';
  name: string;
  namespace: string;
  ip: string;
  metadata: Record<string, string>;
}

function discoveryRequest({ type, name, namespace, ip, metadata }: EnvoyNode, typeUrl: string, names: string[]) {
  const fields = { NAMESPACE: namespace, CLUSTER_ID: 'Kubernetes', ISTIO_VERSION: '1.30.3', ...metadata };
  const writer = new BinaryWriter();
  const field = (number: number) => writer.tag(number, WireType.LengthDelimited);
  field(2).fork();
  field(1).string(`${type}~${ip}~${name}.${namespace}~${namespace}.svc.cluster.local`);
  field(3).bytes(toBinary(StructSchema, fromJson(StructSchema, fields)));
  writer.join();
  for (const each of names) field(3).string(each);
  field(4).string(typeUrl);
  return Buffer.from(writer.finish());
}

export async function envoyConfigOf(proxy: EnvoyNode, istiod: { grpcAddress: string; httpAddress: string }) {
  const client = new Client(istiod.grpcAddress, credentials.createInsecure(), {
    'grpc.max_receive_message_length': -1,
  });
  const unchanged = (bytes: Buffer) => bytes;
  const stream = client.makeBidiStreamRequest(ADS, unchanged, unchanged);
  const responses = stream[Symbol.asyncIterator]();

  async function resources(kind: keyof typeof TYPES, names?: string[]) {
    if (names?.length === 0) return [];
    const typeUrl = `type.googleapis.com/envoy.config.${TYPES[kind]}`;
    stream.write(discoveryRequest(proxy, typeUrl, [...new Set(names)]));
    while (!(await responses.next()).value.includes(typeUrl));
    const query = new URLSearchParams({ proxyID: `${proxy.name}.${proxy.namespace}`, types: typeUrl });
    const response = await fetch(`http://${istiod.httpAddress}/debug/config_dump?${query}`);
    if (!response.ok) throw new Error(`istiod has no ${kind} for ${proxy.name}: ${await response.text()}`);
    return (await response.json()).configs;
  }

  try {
    const clusters = await resources('clusters');
    const listeners = await resources('listeners');
    const chains = listeners.flatMap(({ filterChains = [], defaultFilterChain = [] }) =>
      filterChains.concat(defaultFilterChain),
    );
    const routeNames = chains.flatMap(({ filters }) =>
      filters.flatMap(({ typedConfig }) => typedConfig.rds?.routeConfigName ?? []),
    );
    const edsNames = clusters.flatMap(({ edsClusterConfig }) => edsClusterConfig?.serviceName ?? []);
    return {
      listeners,
      clusters,
      routes: await resources('routes', routeNames),
      endpoints: await resources('endpoints', edsNames),
    };
  } finally {
    stream.on('error', () => {}).cancel();
    client.close();
  }
}
