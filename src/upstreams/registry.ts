import { z } from 'zod';
import type { KubernetesContext } from '../kubernetes/context.js';
import { objectName } from '../kubernetes/settings.js';
import type { Context } from '../runtime/context.js';
import { secureOrigin } from '../runtime/http-text.js';
import { duration } from '../runtime/settings.js';
import { DAY, formatDuration, MINUTE } from '../runtime/time.js';
import { createCertificateSettings, createCertificateUpstream } from './create-certificate.js';
import { kubernetesCaSettings, kubernetesLeafSettings, kubernetesUpstream } from './kubernetes.js';
import type { Upstream } from './upstream.js';
import { vaultCaSettings, vaultLeafSettings, vaultUpstream } from './vault.js';

const timeoutUpTo = (longest: number) =>
  duration()
    .refine((value) => value <= longest, `must be at most ${formatDuration(longest)}`)
    .prefault('30s');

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

const awsPrivateCaSettings = z.strictObject({
  type: z.literal('aws-private-ca'),
  arn: z
    .string()
    .regex(
      /^arn:aws(-cn|-us-gov|-eusc)?:acm-pca:[a-z0-9-]+:\d{12}:certificate-authority\/[0-9a-f-]{36}$/,
      "must be a CA's ARN, as in arn:aws:acm-pca:REGION:ACCOUNT:certificate-authority/ID",
    ),
  endpoint: secureOrigin.optional(),
  // An idempotency token lasts five minutes.
  timeout: timeoutUpTo(4 * MINUTE),
});

// No other template will do: under a CA's, a workload could fetch a CA certificate from AWS though we had refused it.
const LEAF_TEMPLATES = [
  'BlankEndEntityCertificate_APIPassthrough/V1',
  'BlankEndEntityCertificate_APICSRPassthrough/V1',
  'EndEntityCertificate/V1',
] as const;
const CA_TEMPLATES = [
  'SubordinateCACertificate_PathLen0/V1',
  'SubordinateCACertificate_PathLen0_APIPassthrough/V1',
  'SubordinateCACertificate_PathLen0_CSRPassthrough/V1',
  'SubordinateCACertificate_PathLen0_APICSRPassthrough/V1',
] as const;

/** Those that sign an RA's leaves. */
export const leafUpstreamSettings = z.discriminatedUnion('type', [
  kubernetesLeafSettings,
  vaultLeafSettings,
  createCertificateSettings,
  certManagerSettings,
  awsPrivateCaSettings.extend({ template: z.enum(LEAF_TEMPLATES).default(LEAF_TEMPLATES[0]) }),
]);

/** Those that sign an intermediate. */
export const caUpstreamSettings = z.discriminatedUnion('type', [
  kubernetesCaSettings,
  vaultCaSettings,
  certManagerSettings,
  awsPrivateCaSettings.extend({ template: z.enum(CA_TEMPLATES).default(CA_TEMPLATES[0]) }),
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
    case 'aws-private-ca':
      return (await import('./aws-private-ca.js')).awsPrivateCaUpstream(settings, context);
  }
}
