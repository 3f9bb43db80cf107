import { z } from 'zod';
import { clientCertificateSettings, clientCertificateVerifier } from './client-certificate.js';
import { joinTokenSettings, joinTokenVerifier } from './join-token.js';
import { staticTokenSettings, staticTokenVerifier } from './static-token.js';
import type { Verifier, VerifierContext } from './verifier.js';

export const verifierSettings = z.discriminatedUnion('type', [
  staticTokenSettings,
  joinTokenSettings,
  clientCertificateSettings,
]);

export async function openVerifier(
  settings: z.output<typeof verifierSettings>,
  context: VerifierContext,
): Promise<Verifier> {
  switch (settings.type) {
    case 'static-token':
      return staticTokenVerifier(settings, context);
    case 'join-token':
      return joinTokenVerifier(context);
    case 'client-certificate':
      return clientCertificateVerifier(context);
  }
}
