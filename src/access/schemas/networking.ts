import { z } from 'zod';
import { ignored, looseLabels, nonEmptyText, portNumber, selector, texts } from './common.js';

const clientTls = z.strictObject({
  mode: z.enum(['DISABLE', 'SIMPLE', 'MUTUAL', 'ISTIO_MUTUAL']).default('DISABLE'),
  subjectAltNames: texts,
  insecureSkipVerify: z.boolean().default(false),
  ...ignored('caCertificates', 'caCrl', 'clientCertificate', 'credentialName', 'privateKey'),
  sni: z.string().optional(),
});
export type ClientTls = z.output<typeof clientTls>;

const portPolicy = {
  tls: clientTls.optional(),
  loadBalancer: z.object({ simple: z.string().optional() }).optional(),
  ...ignored('connectionPool', 'outlierDetection'),
};

const trafficPolicy = z.strictObject({
  ...portPolicy,
  portLevelSettings: z
    .array(z.strictObject({ ...portPolicy, port: z.strictObject({ number: z.int().optional() }).optional() }))
    .default([]),
  ...ignored('proxyProtocol', 'retryBudget', 'tunnel'),
});
export type TrafficPolicy = z.output<typeof trafficPolicy>;

export const destinationRule = z.strictObject({
  host: nonEmptyText,
  trafficPolicy: trafficPolicy.optional(),
  subsets: z
    .array(z.strictObject({ name: nonEmptyText, labels: looseLabels, trafficPolicy: trafficPolicy.optional() }))
    .default([]),
  exportTo: texts,
  workloadSelector: selector.optional(),
});

const destination = z.object({
  host: z.string(),
  subset: z.string().optional(),
  port: z.object({ number: z.int().optional() }).optional(),
});
const routes = z
  .array(
    z.object({
      match: z.array(z.object({ port: z.int().optional() })).default([]),
      route: z.array(z.object({ destination })).default([]),
      delegate: z.unknown().optional(),
    }),
  )
  .default([]);

export const virtualService = z.object({
  hosts: texts,
  gateways: texts,
  exportTo: texts,
  http: routes,
  tcp: routes,
  tls: routes,
});

const labelSelector = z.strictObject({ labels: looseLabels });
const listenerPort = z.object({ number: z.int(), protocol: z.string().default('') });
export const outboundTrafficPolicy = z.object({ mode: z.string().default('REGISTRY_ONLY') });

export const sidecar = z.strictObject({
  workloadSelector: labelSelector.optional(),
  ingress: z
    .array(
      z.strictObject({
        port: listenerPort,
        bind: z.string().optional(),
        captureMode: z.string().optional(),
        defaultEndpoint: z.string().optional(),
        ...ignored('tls', 'connectionPool'),
      }),
    )
    .default([]),
  egress: z
    .array(
      z.strictObject({
        hosts: z.array(z.string().regex(/^[^/]+\/[^/]+$/, 'must be NAMESPACE/HOST')),
        port: listenerPort.optional(),
        bind: z.string().optional(),
        captureMode: z.string().optional(),
      }),
    )
    .default([]),
  outboundTrafficPolicy: outboundTrafficPolicy.optional(),
  ...ignored('inboundConnectionPool'),
});

export const workloadEntry = z.strictObject({
  address: z.string().optional(),
  labels: looseLabels,
  ports: z.record(z.string(), portNumber).default({}),
  serviceAccount: z.string().optional(),
  ...ignored('locality', 'network', 'weight'),
});
export type WorkloadEntrySpec = z.output<typeof workloadEntry>;

export const workloadGroup = z.strictObject({
  metadata: z.object({ labels: looseLabels }).prefault({}),
  template: workloadEntry.prefault({}),
  ...ignored('probe'),
});

export const serviceEntry = z.strictObject({
  hosts: z.array(nonEmptyText).min(1, 'must name a host'),
  addresses: texts,
  ports: z
    .array(
      z.strictObject({
        number: portNumber,
        name: z.string().default(''),
        protocol: z.string().default(''),
        targetPort: portNumber.optional(),
      }),
    )
    .default([]),
  location: z.enum(['MESH_EXTERNAL', 'MESH_INTERNAL']).default('MESH_EXTERNAL'),
  resolution: z.string().default('NONE'),
  endpoints: z.array(workloadEntry).default([]),
  workloadSelector: labelSelector.optional(),
  exportTo: texts,
  subjectAltNames: texts,
});

export const istioGateway = z.object({
  selector: looseLabels,
  servers: z
    .array(z.object({ port: listenerPort, tls: z.object({ mode: z.string().default('PASSTHROUGH') }).optional() }))
    .default([]),
});

/** What an EnvoyFilter, a WasmPlugin and a TrafficExtension have that says where they apply. */
export const extension = z.object({
  workloadSelector: z.object({ labels: looseLabels }).optional(),
  selector: z.object({ matchLabels: looseLabels }).optional(),
  targetRef: z.object({ kind: z.string(), name: z.string() }).optional(),
  targetRefs: z.array(z.object({ kind: z.string(), name: z.string() })).default([]),
  configPatches: z.array(z.object({ match: z.object({ context: z.string().optional() }).optional() })).optional(),
});
