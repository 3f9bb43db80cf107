import { z } from 'zod';
import type { KubernetesContext } from '../kubernetes/context.js';
import type { Context } from '../runtime/context.js';
import { duration } from '../runtime/settings.js';
import { DAY, formatDuration } from '../runtime/time.js';
import { createCertificateSettings, createCertificateUpstream } from './create-certificate.js';
import { kubernetesCaSettings, kubernetesLeafSettings, kubernetesUpstream } from './kubernetes.js';
import type { Upstream } from './upstream.js';
import { vaultCaSettings, vaultLeafSettings, vaultUpstream } from './vault.js';

const timeoutUpTo = (longest: number) =>
  duration()
    .refine((value) => value <= longest, `must be at most ${formatDuration(longest)}`)
    .prefault('30s');

const objectName = z.string().regex(/^[a-z0-9]([a-z0-9.-]{0,251}[a-z0-9])?$/, 'must be a lower-case Kubernetes name');

const certManagerSettings = z.strictObject({
  type: z.literal('cert-manager'),
  issuerRef: z.strictObject({
    name: objectName,
    kind: z
      .string()
      .regex(/^[A-Z][A-Za-z0-9]*$/, 'must be a kind, as in Issuer or ClusterIssuer')
      .default('Issuer'),
    group: objectName.default('cert-manager.io'),
  }),
  namespace: objectName.optional(),
  timeout: timeoutUpTo(DAY),
});

/** Those that sign an RA's leaves. */
export const leafUpstreamSettings = z.discriminatedUnion('type', [
  kubernetesLeafSettings,
  vaultLeafSettings,
  createCertificateSettings,
  certManagerSettings,
]);

/** Those that sign an intermediate. */
export const caUpstreamSettings = z.discriminatedUnion('type', [
  kubernetesCaSettings,
  vaultCaSettings,
  certManagerSettings,
]);

export type UpstreamSettings = z.output<typeof leafUpstreamSettings> | z.output<typeof caUpstreamSettings>;

export async function openUpstream(
  settings: UpstreamSettings,
  rootsFile: string,
  context: Context & KubernetesContext,
): Promise<Upstream> {
  switch (settings.type) {
    case 'kubernetes':
      return kubernetesUpstream(settings, context);
    case 'vault':
      return vaultUpstream(settings, context);
    case 'create-certificate':
      return createCertificateUpstream(settings, rootsFile);
    case 'cert-manager':
      return (await import('./cert-manager.js')).certManagerUpstream(settings, context);
  }
}
