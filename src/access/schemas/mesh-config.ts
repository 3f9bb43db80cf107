import { z } from 'zod';
import { nearest } from '../nearest.js';
import { looseText, texts } from './common.js';
import { labelSelector } from './kubernetes.js';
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

const tlsSettings = z
  .strictObject({
    minProtocolVersion: z.enum(['TLS_AUTO', 'TLSV1_2', 'TLSV1_3']).optional(),
    cipherSuites: texts,
    ecdhCurves: texts,
  })
  .prefault({});
export type TlsSettings = z.output<typeof tlsSettings>;

const settings = z.object({
  rootNamespace: textOr('istio-system'),
  trustDomain: textOr('cluster.local'),
  trustDomainAliases: texts,
  caCertificates: z.array(z.object({ trustDomains: texts })).default([]),
  discoverySelectors: z.array(labelSelector).default([]),
  enableAutoMtls: z.boolean().default(true),
  meshMTLS: tlsSettings,
  tlsDefaults: tlsSettings,
  pathNormalization: z.strictObject({ normalization: normalization.default('DEFAULT') }).prefault({}),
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

/** Most of a mesh config is not read. But with one of these misspelt, the mesh is more open than was meant. */
const RESTRICTING = ['rootNamespace', 'pathNormalization', 'meshMTLS', 'tlsDefaults'];

export const meshConfig = z
  .looseObject({})
  .superRefine((config, context) => {
    for (const field of Object.keys(config).filter((each) => !(each in settings.shape))) {
      const meant = nearest(field, RESTRICTING);
      if (meant) context.addIssue({ code: 'custom', path: [field], message: `is not a field; did you mean ${meant}?` });
    }
  })
  .pipe(settings);
export type MeshConfig = z.output<typeof meshConfig>;
