import { z } from 'zod';
import { httpOrigin, secureOrigin } from '../runtime/http-text.js';
import { duration, path } from '../runtime/settings.js';

const shared = { protection: z.enum(['software', 'hsm']).default('software'), timeout: duration().prefault('10s') };

const gcpAuth = z.discriminatedUnion('type', [
  z.strictObject({ type: z.literal('metadata'), endpoint: httpOrigin.prefault('http://metadata.google.internal') }),
  z.strictObject({
    type: z.literal('federation'),
    audience: z.string().regex(/^\/\/\S+$/, "must be the provider's full name, as in //iam.googleapis.com/projects/…"),
    tokenFile: path,
    endpoint: secureOrigin.prefault('https://sts.googleapis.com'),
  }),
]);
export type GcpAuth = z.output<typeof gcpAuth>;

export const gcpKmsSettings = z.strictObject({
  type: z.literal('gcp-kms'),
  keyRing: z
    .string()
    .regex(
      /^projects\/\w[\w.:-]*\/locations\/[\w-]+\/keyRings\/[\w-]+$/,
      'must be as in projects/PROJECT/locations/LOCATION/keyRings/NAME',
    ),
  endpoint: secureOrigin.prefault('https://cloudkms.googleapis.com'),
  auth: gcpAuth.prefault({ type: 'metadata' }),
  ...shared,
});
export type GcpKmsSettings = z.output<typeof gcpKmsSettings>;

const clientId = z.string().min(1).optional();

const azureAuth = z.discriminatedUnion('type', [
  z.strictObject({
    type: z.literal('workload-identity'),
    clientId,
    tenantId: z.string().min(1).optional(),
    tokenFile: path.optional(),
    endpoint: secureOrigin.optional(),
  }),
  z.strictObject({
    type: z.literal('managed-identity'),
    clientId,
    endpoint: httpOrigin.prefault('http://169.254.169.254'),
  }),
]);
export type AzureAuth = z.output<typeof azureAuth>;

export const azureKeyVaultSettings = z.strictObject({
  type: z.literal('azure-key-vault'),
  vault: secureOrigin,
  auth: azureAuth.prefault({ type: 'workload-identity' }),
  ...shared,
});
export type AzureKeyVaultSettings = z.output<typeof azureKeyVaultSettings>;
