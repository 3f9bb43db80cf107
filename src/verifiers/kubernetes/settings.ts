import { z } from 'zod';
import { namespaceName } from '../../kubernetes/settings.js';
import { path } from '../../runtime/settings.js';

const name = z.string().trim().min(1);
const aliases = z.array(name).default([]);
const namespaces = z
  .array(namespaceName)
  .min(1, 'would admit nobody; leave it out to admit every namespace')
  .optional();
const account = z
  .string()
  .trim()
  .regex(/^[a-z0-9-]+\/[a-z0-9.-]+$/, 'must be one NAMESPACE/ACCOUNT, such as istio-system/ztunnel');

const cluster = z.strictObject({
  id: name,
  aliases,
  namespaces,
  kubeconfig: path.optional(),
  context: name.optional(),
});

export const kubernetesVerifierSettings = z
  .strictObject({
    type: z.literal('kubernetes'),
    audiences: z.array(name).min(1).default(['istio-ca']),
    mode: z.enum(['token-review', 'local']).default('token-review'),
    trustedNodeAccounts: z.array(account).default([]),
    clusterId: name.default('Kubernetes'),
    aliases,
    namespaces,
    clusters: z.array(cluster).default([]),
    remoteSecrets: z.strictObject({ namespace: namespaceName.optional() }).optional(),
    concurrency: z.int().min(1).default(32),
    queue: z.int().min(0).default(20_000),
  })
  .superRefine(({ clusterId, aliases, clusters, remoteSecrets }, context) => {
    const refuse = (path: PropertyKey[], message: string): void => context.addIssue({ code: 'custom', path, message });
    const taken = new Set([clusterId, ...aliases]);
    for (const [index, { id, aliases, kubeconfig, context }] of clusters.entries()) {
      for (const name of new Set([id, ...aliases])) {
        if (taken.has(name)) refuse(['clusters', index], `"${name}" already names another cluster`);
        taken.add(name);
      }
      if (kubeconfig) continue;
      if (context || !remoteSecrets) {
        refuse(['clusters', index], `needs a kubeconfig${context ? '' : ', or remoteSecrets to find one in'}`);
      }
    }
  });

export type KubernetesVerifierSettings = z.output<typeof kubernetesVerifierSettings>;
