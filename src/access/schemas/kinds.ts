export const CONTROLLER_KINDS = [
  'Deployment',
  'StatefulSet',
  'DaemonSet',
  'ReplicaSet',
  'ReplicationController',
  'Job',
  'CronJob',
  'Rollout',
  'DeploymentConfig',
] as const;

export const POLICY_KINDS = ['AuthorizationPolicy', 'PeerAuthentication', 'RequestAuthentication'] as const;

export const NETWORKING_KINDS = [
  'DestinationRule',
  'VirtualService',
  'Sidecar',
  'ServiceEntry',
  'WorkloadEntry',
  'WorkloadGroup',
] as const;

/** The Gateway API's. With a Service as a parent, one routes calls inside the mesh. */
export const ROUTE_KINDS = ['HTTPRoute', 'GRPCRoute', 'TCPRoute', 'TLSRoute'] as const;

/** They can change a proxy in any way, so a verdict on a proxy that has one is unknown. */
export const EXTENSION_KINDS = ['EnvoyFilter', 'WasmPlugin', 'TrafficExtension'] as const;

/** Istio's policy before 1.5. Mixer's kinds are known by their API group instead. */
export const OLD_KINDS = [
  'Policy',
  'MeshPolicy',
  'ServiceRole',
  'ServiceRoleBinding',
  'RbacConfig',
  'ClusterRbacConfig',
] as const;

export const CLUSTER_SCOPED_KINDS: readonly string[] = ['Namespace', 'MeshPolicy', 'ClusterRbacConfig'];

const RELEVANT = new Set<string>([
  ...CONTROLLER_KINDS,
  ...POLICY_KINDS,
  ...NETWORKING_KINDS,
  ...ROUTE_KINDS,
  ...EXTENSION_KINDS,
  ...OLD_KINDS,
  ...['Namespace', 'Pod', 'Service', 'Gateway', 'NetworkPolicy', 'ConfigMap', 'IstioOperator', 'Istio', 'MeshConfig'],
]);

export function isRelevantKind(kind: string): boolean {
  return RELEVANT.has(kind) || kind.endsWith('List');
}
