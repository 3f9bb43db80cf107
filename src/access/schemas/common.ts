import { z } from 'zod';

export type Labels = Readonly<Record<string, string>>;

/** People write `version: 1` and `inject: false` without quotes, and mean the text. */
export const looseText = z.union([z.string(), z.number(), z.boolean()]).transform(String);
export const looseLabels = z.record(z.string(), looseText).default({});

export const portNumber = z.int().min(1, 'must be a port from 1 to 65535').max(65535, 'must be a port from 1 to 65535');
export const nonEmptyText = z.string().min(1, 'must not be empty');
export const texts = z.array(z.string()).default([]);

/** Fields that Istio has and that do not bear on access. Listing them lets a misspelt one be told from them. */
export function ignored<const K extends string>(...keys: K[]): Record<K, z.ZodOptional<z.ZodUnknown>> {
  return Object.fromEntries(keys.map((key) => [key, z.unknown().optional()])) as ReturnType<typeof ignored<K>>;
}

export const selector = z.strictObject({
  matchLabels: z
    .record(z.string(), z.string())
    .refine((labels) => !('' in labels), 'must not have an empty key')
    .refine((labels) => !Object.entries(labels).join().includes('*'), 'must not have wildcards; list exact labels')
    .default({}),
});

export const metadata = z.object({
  name: looseText.optional(),
  generateName: z.string().optional(),
  namespace: looseText.optional(),
  labels: looseLabels,
  annotations: looseLabels,
  creationTimestamp: z.string().optional(),
  ownerReferences: z.array(z.object({ kind: z.string(), name: z.string() })).default([]),
});

/** An Istio object. A field beside `spec` is nearly always one that was meant to be indented under it. */
export function istioObject<T extends z.ZodType>(spec: T) {
  return z.strictObject({ ...ignored('apiVersion', 'kind', 'metadata', 'status'), spec: spec.prefault({} as never) });
}
