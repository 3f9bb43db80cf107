import { z } from 'zod';
import { awsIamSettings, awsIamVerifier } from './aws-iam.js';
import { awsInstanceSettings, awsInstanceVerifier } from './aws-instance.js';
import { clientCertificateSettings, clientCertificateVerifier } from './client-certificate.js';
import { gcpSettings, gcpVerifier } from './gcp.js';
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
