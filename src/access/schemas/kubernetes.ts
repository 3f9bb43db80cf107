import { z } from 'zod';
import { looseLabels, looseText, portNumber, texts } from './common.js';

// These take only the fields that bear on access, and leave the rest to the API server to judge.

const containers = z
  .array(
    z.object({
      name: looseText.default(''),
      image: looseText.default(''),
      args: z.array(z.unknown()).default([]),
      ports: z
        .array(z.object({ containerPort: z.int(), name: looseText.optional(), protocol: z.string().default('TCP') }))
        .default([]),
    }),
  )
  .default([]);

const podSpec = z
  .object({
    serviceAccountName: looseText.optional(),
    serviceAccount: looseText.optional(),
    hostNetwork: z.boolean().default(false),
    containers,
    initContainers: containers,
  })
  .prefault({});
export type PodSpec = z.output<typeof podSpec>;

export const pod = z.object({
  spec: podSpec,
  status: z
    .object({
      phase: z.string().optional(),
      podIP: z.string().optional(),
      containerStatuses: z.array(z.object({})).default([]),
    })
    .prefault({}),
});

const template = z.object({
  metadata: z.object({ labels: looseLabels, annotations: looseLabels }).prefault({}),
  spec: podSpec,
});

/** A kustomize patch, or a Rollout that borrows a Deployment's pods, has no template. */
export const controller = z.object({
  spec: z
    .object({
      template: template.optional(),
      jobTemplate: z.object({ spec: z.object({ template }) }).optional(),
    })
    .prefault({}),
});

export const service = z.object({
  spec: z
    .object({
      type: z.string().optional(),
      clusterIP: z.string().optional(),
      selector: looseLabels,
      ports: z
        .array(
          z.object({
            port: portNumber,
            name: looseText.default(''),
            protocol: z.string().default('TCP'),
            appProtocol: z.string().optional(),
            targetPort: z.union([z.int(), z.string()]).optional(),
          }),
        )
        .default([]),
    })
    .prefault({}),
});

export const labelSelector = z.object({
  matchLabels: looseLabels,
  matchExpressions: z
    .array(z.object({ key: z.string(), operator: z.enum(['In', 'NotIn', 'Exists', 'DoesNotExist']), values: texts }))
    .default([]),
});
export type LabelSelector = z.output<typeof labelSelector>;

const allowedRoutes = z.object({
  namespaces: z
    .object({
      from: z.string().default('Same'),
      selector: labelSelector.prefault({}),
    })
    .prefault({}),
});

/** The Gateway API's. */
export const gateway = z.object({
  spec: z.object({
    gatewayClassName: z.string(),
    infrastructure: z.object({ labels: looseLabels }).optional(),
    listeners: z
      .array(
        z.object({
          name: z.string().default(''),
          port: portNumber,
          protocol: z.string(),
          tls: z.object({ mode: z.string().default('Terminate'), options: looseLabels }).optional(),
          allowedRoutes: allowedRoutes.prefault({}),
        }),
      )
      .default([]),
  }),
});

const reference = (kind: string) =>
  z.object({
    kind: z.string().default(kind),
    name: looseText,
    namespace: looseText.optional(),
    port: z.int().optional(),
  });

export const route = z.object({
  spec: z
    .object({
      parentRefs: z.array(reference('Gateway')).default([]),
      rules: z.array(z.object({ backendRefs: z.array(reference('Service')).default([]) })).default([]),
    })
    .prefault({}),
});
