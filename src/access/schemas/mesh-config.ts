import { z } from 'zod';
import { looseText, texts } from './common.js';
import { outboundTrafficPolicy } from './networking.js';

const normalization = z.enum(['DEFAULT', 'NONE', 'BASE', 'MERGE_SLASHES', 'DECODE_AND_MERGE_SLASHES']);
export type PathNormalization = z.output<typeof normalization>;

/** Helm writes a setting that was not chosen as an empty string. */
const textOr = (fallback: string) =>
  z
    .string()
    .optional()
    .transform((text) => text || fallback);
const exportTo = z.array(z.string()).default(['*']);
const authorizer = z.looseObject({
  service: z.string().default(''),
  port: z.coerce.number().default(0),
  pathPrefix: z.string().optional(),
  statusOnError: looseText.optional(),
});

export const meshConfig = z.object({
  rootNamespace: textOr('istio-system'),
  trustDomain: textOr('cluster.local'),
  trustDomainAliases: texts,
  caCertificates: z.array(z.object({ trustDomains: texts })).default([]),
  enableAutoMtls: z.boolean().default(true),
  pathNormalization: z.object({ normalization: normalization.default('DEFAULT') }).prefault({}),
  outboundTrafficPolicy: outboundTrafficPolicy.default({ mode: 'ALLOW_ANY' }),
  defaultServiceExportTo: exportTo,
  defaultDestinationRuleExportTo: exportTo,
  extensionProviders: z
    .array(
      z.object({
        name: z.string(),
        envoyExtAuthzHttp: authorizer.optional(),
        envoyExtAuthzGrpc: authorizer.optional(),
      }),
    )
    .default([]),
});
export type MeshConfig = z.output<typeof meshConfig>;
