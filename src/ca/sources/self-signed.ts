import { createRoot } from '../../pki/ca-certificate.js';
import type { KeyType } from '../../pki/signer.js';
import type { Context } from '../../runtime/context.js';
import type { Keyring } from '../keys/keyring.js';
import { newGeneration } from '../record.js';
import type { Source } from './source.js';

export interface SelfSignedOptions {
  readonly keyType: KeyType;
  readonly rootTtl: number;
  /** An existing key in the key store. */
  readonly key?: string;
}

export function selfSignedSource(options: SelfSignedOptions, keys: Keyring, { trustDomain, clock }: Context): Source {
  return {
    mode: 'self-signed',
    origin: 'the self-signed root',
    async create(name, { existing }) {
      const key = await keys.provide(name, options.keyType, existing ? options.key : undefined);
      const now = clock();
      const root = await createRoot(await keys.open(key), { trustDomain, now, ttl: options.rootTtl });
      return { ...newGeneration('self-signed', [root], [root], { key, chain: root.pem }), madeAt: now };
    },
  };
}
