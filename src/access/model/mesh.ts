import type { Fields, Origin, Path } from '../manifests/manifest.js';
import type { JwtRule, MtlsMode } from '../schemas/authentication.js';
import type { Action } from '../schemas/authorization-policy.js';
import type { Labels } from '../schemas/common.js';
import type { MeshConfig } from '../schemas/mesh-config.js';
import type { TrafficPolicy } from '../schemas/networking.js';
import type { TargetRef } from '../schemas/targets.js';

/** Everything in a set of manifests that bears on who may call what. It is never changed once built. */
export interface Mesh {
  readonly config: MeshConfig;
  /** Without it, `config` is Istio's defaults. */
  readonly configSource?: Resource;
  readonly resources: readonly Resource[];
  /** Only those that are given as objects. */
  readonly namespaces: ReadonlyMap<string, Resource>;
  readonly workloads: readonly Workload[];
  readonly services: readonly Service[];
  readonly peerAuthentications: readonly PeerAuthentication[];
  readonly requestAuthentications: readonly RequestAuthentication[];
  readonly authorizationPolicies: readonly AuthorizationPolicy[];
  readonly destinationRules: readonly DestinationRule[];
  readonly virtualServices: readonly VirtualService[];
  readonly sidecars: readonly Sidecar[];
  readonly unmodelled: readonly Unmodelled[];
  readonly problems: readonly Problem[];
  readonly conversion: Conversion;
}

export interface Resource {
  /** `Kind/namespace/name` */
  readonly id: string;
  readonly group: string;
  readonly kind: string;
  /** Empty for a cluster-scoped kind. */
  readonly namespace: string;
  readonly name: string;
  readonly labels: Labels;
  readonly annotations: Labels;
  readonly createdAt?: number;
  readonly owner?: { readonly kind: string; readonly name: string };
  readonly value: Fields;
  readonly origin: Origin;
}

/** A resource, or one field of it. */
export interface Place {
  readonly resource: Resource;
  readonly path?: Path;
}

/** Something wrong with a document itself, found while reading it. */
export interface Problem extends Place {
  readonly type: 'syntax' | 'unknown-field' | 'invalid' | 'duplicate';
  readonly message: string;
}

export type Dataplane = 'sidecar' | 'ambient' | 'gateway' | 'waypoint' | 'none';

/** `auto` is sniffed: HTTP if the client speaks it, otherwise TCP. */
export type Protocol = 'http' | 'tcp' | 'auto';

/** Pods or machines that are alike. */
export interface Workload {
  /** `namespace/name` */
  readonly id: string;
  /** A caller that is only supposed, such as one outside the mesh, has none. */
  readonly resource?: Resource;
  readonly namespace: string;
  readonly labels: Labels;
  readonly annotations: Labels;
  readonly serviceAccount: string;
  /** The SPIFFE ID that it has in the mesh, or would have there. */
  readonly identity: string;
  readonly dataplane: Dataplane;
  /** Its Namespace is not given, so its sidecar is an assumption. */
  readonly assumed?: boolean;
  readonly addresses: readonly string[];
  /** A WorkloadEntry's address, where that is a DNS name. */
  readonly hostname?: string;
  readonly ports: readonly { readonly number: number; readonly name?: string }[];
  /** It is a WorkloadEntry, whose `ports` replace a Service's target ports by name. */
  readonly isEntry?: boolean;
  /** A gateway's servers. */
  readonly listeners?: readonly Listener[];
}

export interface Listener {
  readonly resource: Resource;
  readonly port: number;
  readonly protocol: 'http' | 'tcp';
  /** As an Istio Gateway names it. */
  readonly tls?: string;
}

/** A Service, or one host of a ServiceEntry. */
export interface Service {
  /** `namespace/name`, or `namespace/host` for a ServiceEntry. */
  readonly id: string;
  readonly resource: Resource;
  readonly namespace: string;
  readonly host: string;
  readonly selector: Labels;
  readonly ports: readonly ServicePort[];
  readonly workloads: readonly Workload[];
  readonly addresses: readonly string[];
  /** Clients choose the endpoint: a headless Service, or `resolution: NONE`. */
  readonly passthrough: boolean;
  readonly external: boolean;
  /** Empty if istiod does not read its namespace. */
  readonly exportTo: readonly string[];
  readonly subjectAltNames: readonly string[];
}

export interface ServicePort {
  readonly number: number;
  readonly name: string;
  readonly target: number | string;
  readonly protocol: Protocol;
  readonly serverFirst: boolean;
}

/** Something that applies to the workloads of its namespace, or from the root namespace to those of all. */
export interface Attached {
  readonly resource: Resource;
  readonly namespace: string;
  readonly selector: Labels;
  readonly targets: readonly TargetRef[];
}

export interface PeerAuthentication extends Attached {
  readonly mode?: MtlsMode;
  /** An UNSET port is there with no mode. */
  readonly ports: ReadonlyMap<number, MtlsMode | undefined>;
}

export interface RequestAuthentication extends Attached {
  readonly rules: readonly JwtRule[];
}

export interface AuthorizationPolicy extends Attached {
  readonly action: Action;
  readonly provider?: string;
  readonly dryRun: boolean;
  readonly rules: readonly Rule[];
  /** Converted from the old RBAC kinds, which any AuthorizationPolicy on the same workload turned off. */
  readonly fromRoles: boolean;
}

/** A rule as it is written: any of `from`, and any of `to`, and all of `when`. An entry is all of its terms. */
export interface Rule {
  readonly index: number;
  readonly path: Path;
  readonly from: readonly (readonly Term[])[];
  readonly to: readonly (readonly Term[])[];
  readonly when: readonly Term[];
}

/** One list of values, such as `notPaths`. */
export interface Term {
  /** As `when` names it. Hosts, methods and paths are `request.host`, `request.method` and `request.path`. */
  readonly key: string;
  readonly values: readonly string[];
  readonly negated: boolean;
  /** As the policy names it. */
  readonly field: string;
  readonly path: Path;
}

export interface DestinationRule {
  readonly resource: Resource;
  readonly host: string;
  readonly selector?: Labels;
  readonly exportTo: readonly string[];
  readonly trafficPolicy?: TrafficPolicy;
  readonly subsets: readonly { name: string; labels: Labels; trafficPolicy?: TrafficPolicy }[];
}

/** Only those that route calls inside the mesh. Istio makes one from a Service's HTTPRoutes and the like, and so do we. */
export interface VirtualService {
  readonly resource: Resource;
  readonly host: string;
  readonly exportTo: readonly string[];
  readonly destinations: readonly Destination[];
}

export interface Destination {
  /** The route that names it. */
  readonly resource: Resource;
  /** Empty for a route that takes every port. */
  readonly onPorts: readonly number[];
  /** A delegated route has none. */
  readonly host?: string;
  readonly subset?: string;
  readonly port?: number;
}

export interface Sidecar extends Attached {
  readonly ingress: readonly {
    readonly port: number;
    readonly protocol: Protocol;
    readonly isHttp2: boolean;
    readonly terminatesTls: boolean;
    readonly bind?: string;
    readonly captureMode?: string;
    readonly defaultEndpoint?: string;
  }[];
  readonly egress: readonly {
    readonly hosts: readonly string[];
    readonly port?: number;
    readonly protocol: Protocol;
    readonly bind?: string;
    readonly captureMode?: string;
  }[];
  readonly registryOnly?: boolean;
}

/** Something that may change a verdict in a way that we cannot work out. */
export interface Unmodelled extends Attached {
  readonly reason: string;
  /** What the user can do about it. A malformed or old resource has none, since other findings speak of it. */
  readonly remedy?: string;
  /** A policy acts on servers; an extension on the Envoy proxies on the given side; anything else on both ends. */
  readonly affects: 'servers' | 'inbound proxies' | 'outbound proxies' | 'gateways' | 'proxies' | 'everything';
}

/** The old kinds as current ones. */
export interface Conversion {
  readonly documents: readonly Converted[];
  readonly notes: readonly ConversionNote[];
}

export interface Converted {
  readonly from: Place;
  readonly kind: 'PeerAuthentication' | 'RequestAuthentication' | 'AuthorizationPolicy';
  readonly namespace: string;
  readonly name: string;
  readonly dryRun?: boolean;
  readonly spec: Fields;
}

export interface ConversionNote extends Place {
  /** `lost`: it has no equivalent, and is left out. `changed`: it is converted, and behaves a little differently. */
  readonly type: 'lost' | 'changed';
  readonly message: string;
  /** The workloads that what is lost applied to, if they are fewer than those of the resource's namespace. */
  readonly scope?: readonly { readonly namespace: string; readonly selector: Labels }[];
  /** What was for a whole namespace or mesh is written for each Service in the input, and covers no other port. */
  readonly perService?: boolean;
}
