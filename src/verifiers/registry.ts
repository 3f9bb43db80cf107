import { z } from 'zod';
import { AWS_IAM_ATTRIBUTES, awsIamSettings, awsIamVerifier } from './aws-iam.js';
import { AWS_INSTANCE_ATTRIBUTES, awsInstanceSettings, awsInstanceVerifier } from './aws-instance.js';
import { clientCertificateSettings, clientCertificateVerifier } from './client-certificate.js';
import { GCP_ATTRIBUTES, gcpSettings, gcpVerifier } from './gcp.js';
import { joinTokenSettings, joinTokenVerifier } from './join-token.js';
import { kubernetesVerifierSettings } from './kubernetes/settings.js';
import { oidcSettings, oidcVerifier } from './oidc.js';
import { staticTokenSettings, staticTokenVerifier } from './static-token.js';
import type { Verifier, VerifierContext } from './verifier.js';

export const verifierSettings = z.discriminatedUnion('type', [
  staticTokenSettings,
  joinTokenSettings,
  kubernetesVerifierSettings,
  clientCertificateSettings,
  gcpSettings,
  awsInstanceSettings,
  awsIamSettings,
  oidcSettings,
]);

export type VerifierSettings = z.output<typeof verifierSettings>;

export async function openVerifier(settings: VerifierSettings, context: VerifierContext): Promise<Verifier> {
  switch (settings.type) {
    case 'static-token':
      return staticTokenVerifier(settings, context);
    case 'kubernetes':
      return (await import('./kubernetes/verifier.js')).kubernetesVerifier(settings, context);
    case 'join-token':
      return joinTokenVerifier(context);
    case 'client-certificate':
      return clientCertificateVerifier(context, settings);
    case 'gcp':
      return gcpVerifier(settings, context);
    case 'aws-instance':
      return awsInstanceVerifier(settings, context);
    case 'aws-iam':
      return awsIamVerifier(settings, context);
    case 'oidc':
      return oidcVerifier(settings, context);
  }
}

type VerifierType = z.output<typeof verifierSettings>['type'];

/** The attributes of a verifier's new callers. A join token or an OIDC token can have any. */
const ATTRIBUTES: Record<VerifierType, readonly string[] | 'any'> = {
  'join-token': 'any',
  oidc: 'any',
  'static-token': [],
  'client-certificate': [],
  kubernetes: ['cluster', 'namespace', 'serviceAccount', 'pod'],
  gcp: GCP_ATTRIBUTES,
  'aws-iam': AWS_IAM_ATTRIBUTES,
  'aws-instance': AWS_INSTANCE_ATTRIBUTES,
};

export function mayGiveAttribute(type: VerifierType, name: string): boolean {
  const known = ATTRIBUTES[type];
  return known === 'any' || known.includes(name);
}
