import { join } from 'node:path';
import { z } from 'zod';
import { fileKeyStore } from '../../keystores/file.js';
import type { KeyStore } from '../../keystores/keystore.js';
import { path } from '../common/settings.js';

export const keystoreSettings = z.discriminatedUnion('type', [
  z.strictObject({ type: z.literal('file'), directory: path.optional() }),
]);
export type KeystoreSettings = z.output<typeof keystoreSettings>;

export interface KeystoreContext {
  readonly dataDir: string;
}

export async function openKeyStore(settings: KeystoreSettings, context: KeystoreContext): Promise<KeyStore> {
  switch (settings.type) {
    case 'file':
      return fileKeyStore({ directory: settings.directory ?? join(context.dataDir, 'keys') });
  }
}
