import { z } from 'zod';
import { isFields } from '../manifests/manifest.js';
import { ignored, looseText, nonEmptyText, texts } from './common.js';

/** Istio read these kinds as protobuf JSON, which takes `trigger_rules` for `triggerRules` and null for absent. */
function protobufJson(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(protobufJson);
  if (!isFields(value)) return value;
  const fields = Object.entries(value).flatMap(([key, child]) => {
    // Except that `mtls:` alone chooses that kind of peer.
    if (child === null) return key === 'mtls' ? [[key, {}]] : [];
    return [
      [
        key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()),
        key === 'properties' ? child : protobufJson(child),
      ],
    ];
  });
  return Object.fromEntries(fields);
}

const oldObject = <T extends z.ZodType>(spec: T) =>
  z.object({ spec: z.preprocess((value) => protobufJson(value ?? {}), spec) });

const text = z.string().optional();
const stringMatch = z.strictObject({ exact: text, prefix: text, suffix: text, regex: text });
export type StringMatch = z.output<typeof stringMatch>;
const stringMatches = z.array(stringMatch).default([]);

const jwt = z.strictObject({
  issuer: nonEmptyText,
  audiences: texts,
  jwksUri: text,
  jwks: text,
  jwtHeaders: texts,
  jwtParams: texts,
  triggerRules: z.array(z.strictObject({ excludedPaths: stringMatches, includedPaths: stringMatches })).default([]),
});
export type OldJwt = z.output<typeof jwt>;

const mtls = z.strictObject({
  mode: z.enum(['STRICT', 'PERMISSIVE']).default('STRICT'),
  allowTls: z.boolean().optional(),
});
const portSelector = z.strictObject({ number: z.int().optional(), name: text });

export const authenticationPolicy = oldObject(
  z.strictObject({
    targets: z
      .array(z.strictObject({ name: nonEmptyText, ports: z.array(portSelector).default([]), ...ignored('labels') }))
      .default([]),
    peers: z.array(z.strictObject({ mtls: mtls.optional(), jwt: jwt.optional() })).default([]),
    peerIsOptional: z.boolean().default(false),
    origins: z.array(z.strictObject({ jwt })).default([]),
    originIsOptional: z.boolean().default(false),
    principalBinding: z.enum(['USE_PEER', 'USE_ORIGIN']).default('USE_PEER'),
  }),
);
export type OldPolicy = z.output<typeof authenticationPolicy>['spec'];

const values = z.array(looseText).default([]);
const enforcement = z.enum(['ENFORCED', 'PERMISSIVE']).default('ENFORCED');

const accessRule = z.strictObject({
  ...{ services: values, hosts: values, notHosts: values, paths: values, notPaths: values },
  ...{ methods: values, notMethods: values, ports: values, notPorts: values },
  constraints: z.array(z.strictObject({ key: nonEmptyText, values })).default([]),
});
export type AccessRule = z.output<typeof accessRule>;

export const serviceRole = oldObject(z.strictObject({ rules: z.array(accessRule).default([]) }));

const subject = z.strictObject({
  ...{ user: text, group: text, names: values, notNames: values, groups: values, notGroups: values },
  ...{ namespaces: values, notNamespaces: values, ips: values, notIps: values },
  properties: z.record(z.string(), looseText).default({}),
});
export type Subject = z.output<typeof subject>;

export const serviceRoleBinding = oldObject(
  z.strictObject({
    subjects: z.array(subject).min(1, 'must name a subject'),
    roleRef: z.strictObject({ kind: z.literal('ServiceRole'), name: nonEmptyText }).optional(),
    role: text,
    actions: z.array(accessRule).default([]),
    mode: enforcement,
  }),
);

const rbacTarget = z.strictObject({ services: texts, namespaces: texts }).prefault({});

export const rbacConfig = oldObject(
  z.strictObject({
    // kubectl reads an unquoted ON as true, and writes it back so.
    mode: z.preprocess(
      (mode) => (typeof mode === 'boolean' ? (mode ? 'ON' : 'OFF') : mode),
      z.enum(['OFF', 'ON', 'ON_WITH_INCLUSION', 'ON_WITH_EXCLUSION']).default('OFF'),
    ),
    inclusion: rbacTarget,
    exclusion: rbacTarget,
    enforcementMode: enforcement,
  }),
);
export type RbacConfig = z.output<typeof rbacConfig>['spec'];

export const mixerRule = oldObject(
  z.object({
    match: z.string().default(''),
    actions: z.array(z.object({ handler: nonEmptyText, instances: texts })).default([]),
  }),
);

export const listChecker = z.preprocess(
  protobufJson,
  z.object({
    providerUrl: text,
    overrides: values,
    blacklist: z.boolean().default(false),
    entryType: z.string().default('STRINGS'),
  }),
);
