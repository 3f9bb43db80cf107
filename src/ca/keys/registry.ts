import { join } from 'node:path';
import { z } from 'zod';
import { fileKeyStore } from '../../../keystores/file.js';
import type { KeyStore, Warn } from '../../../keystores/keystore.js';
import { kubernetesKeyStore, type SecretsClient } from '../../../keystores/kubernetes.js';
import { azureKeyVaultSettings, gcpKmsSettings } from '../../cloud/settings.js';
import type { Context } from '../../runtime/context.js';
import { explain } from '../../runtime/errors.js';
import { httpOrigin } from '../../runtime/http-text.js';
import { outsideCalls } from '../../runtime/outside.js';
import { duration, path, secret } from '../../runtime/settings.js';
import type { Store } from '../../store/store.js';
import { openVault } from '../../vault/client.js';
import { vaultPath, vaultSettings } from '../../vault/settings.js';
import { keyClaims } from './key-claims.js';

const timeout = duration().prefault('10s');

export const keystoreSettings = z.discriminatedUnion('type', [
  z.strictObject({ type: z.literal('file'), directory: path.optional(), passphrase: secret.optional() }),
  z.strictObject({ type: z.literal('kubernetes') }),
  z.strictObject({
    type: z.literal('aws-kms'),
    region: z.string().min(1).optional(),
    endpoint: httpOrigin.optional(),
    timeout,
  }),
  gcpKmsSettings,
  azureKeyVaultSettings,
  z.strictObject({ type: z.literal('pkcs11'), module: path, token: z.string().min(1), pin: secret, timeout }),
  vaultSettings.extend({ type: z.literal('vault-transit'), mount: vaultPath.prefault('transit') }),
]);
export type KeystoreSettings = z.output<typeof keystoreSettings>;

export interface KeystoreContext extends Context {
  readonly dataDir: string;
  readonly store: Store;
  kubernetes(): Promise<SecretsClient>;
}

export async function openKeyStore(settings: KeystoreSettings, context: KeystoreContext): Promise<KeyStore> {
  const claims = keyClaims(context, settings.type);
  const warn: Warn = (message, cause) => context.log.warn(explain(new Error(message, { cause })));
  switch (settings.type) {
    case 'file':
      return fileKeyStore({ ...settings, directory: settings.directory ?? join(context.dataDir, 'keys') });
    case 'kubernetes':
      return kubernetesKeyStore(await context.kubernetes());
    case 'aws-kms': {
      const { awsKmsKeyStore } = await import('../../../keystores/aws-kms.js');
      const call = outsideCalls('AWS KMS', { timeout: settings.timeout });
      return awsKmsKeyStore({ ...settings, call, claims, warn });
    }
    case 'gcp-kms': {
      const { gcpKmsKeyStore } = await import('../../../keystores/gcp-kms.js');
      const { connectCloudKms } = await import('../../cloud/gcp.js');
      return gcpKmsKeyStore({ ...settings, api: connectCloudKms(settings, context.clock), clock: context.clock });
    }
    case 'azure-key-vault': {
      const { azureKeyVaultKeyStore } = await import('../../../keystores/azure-key-vault.js');
      const { connectKeyVault } = await import('../../cloud/azure.js');
      return azureKeyVaultKeyStore({ ...settings, api: connectKeyVault(settings, context.clock), claims, warn });
    }
    case 'pkcs11': {
      const { pkcs11KeyStore } = await import('../../../keystores/pkcs11.js');
      const call = outsideCalls(`PKCS#11 token "${settings.token}"`, { timeout: settings.timeout, concurrency: 1 });
      return pkcs11KeyStore({ ...settings, call, claims, warn });
    }
    case 'vault-transit': {
      const { vaultTransitKeyStore } = await import('../../../keystores/vault-transit.js');
      const vault = openVault(settings, context, `vault-transit ${settings.address}`);
      return vaultTransitKeyStore({ vault, mount: settings.mount, warn });
    }
  }
}
