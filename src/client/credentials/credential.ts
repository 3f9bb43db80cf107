import type { KeyObject } from 'node:crypto';
import { z } from 'zod';
import type { Clock } from '../../runtime/time.js';
import type { CertificateCall } from '../client.js';
import { awsIamCredentialSettings, awsIamToken } from './aws-iam.js';
import { awsInstanceCredentialSettings, awsInstanceToken } from './aws-instance.js';
import { gcpCredentialSettings, gcpToken } from './gcp.js';
import { tokenFileSettings, tokenFromFile } from './token-file.js';

export const credentialSettings = z.discriminatedUnion('type', [
  tokenFileSettings,
  gcpCredentialSettings,
  awsInstanceCredentialSettings,
  awsIamCredentialSettings,
]);

export type CredentialSettings = z.output<typeof credentialSettings>;

/** What to send with the call that has `key` certified. Get it anew for each call: it expires, or is bound to the key. */
export async function credentialFor(
  settings: CredentialSettings,
  key: KeyObject,
  clock: Clock = Date.now,
): Promise<Pick<CertificateCall, 'token'>> {
  try {
    return { token: await tokenFor(settings, key, clock) };
  } catch (cause) {
    throw new Error(`cannot get the ${settings.type} credential`, { cause });
  }
}

function tokenFor(settings: CredentialSettings, key: KeyObject, clock: Clock): Promise<string> {
  switch (settings.type) {
    case 'token-file':
      return tokenFromFile(settings);
    case 'gcp':
      return gcpToken(settings);
    case 'aws-instance':
      return awsInstanceToken(settings);
    case 'aws-iam':
      return awsIamToken(settings, key, clock());
  }
}
