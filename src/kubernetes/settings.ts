import { z } from 'zod';
import { duration, path } from '../runtime/settings.js';

export const namespaceName = z
  .string()
  .regex(/^[a-z0-9]([a-z0-9-]{0,61}[a-z0-9])?$/, 'must be a namespace name: lower-case letters, digits and hyphens');

export const objectName = z
  .string()
  .regex(/^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/, 'must be lower-case letters, digits, dots and hyphens');

export const kubernetesSettings = z
  .strictObject({
    kubeconfig: path.optional(),
    context: z.string().min(1).optional(),
    namespace: namespaceName.optional(),
    timeout: duration().prefault('10s'),
  })
  .refine(({ kubeconfig, context }) => kubeconfig !== undefined || context === undefined, {
    path: ['context'],
    error: 'names a context in a kubeconfig; set kubeconfig too',
  });

export type KubernetesSettings = z.output<typeof kubernetesSettings>;
