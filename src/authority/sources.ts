import { z } from 'zod';
import type { Context } from '../common/context.js';
import { duration, path, secret } from '../common/settings.js';
import type { KeyCertBundle } from '../pki/bundle.js';
import { KEY_TYPES } from '../pki/signer.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import { directorySource } from './directory.js';
import type { Issuer } from './issuer.js';
import type { Keyring } from './keyring.js';
import { selfSignedSource } from './self-signed.js';
import type { Source } from './source.js';

const keyFields = { keyType: z.enum(KEY_TYPES).default('P-256'), key: z.string().min(1).optional() };

const selfSigned = z.strictObject({
  mode: z.literal('self-signed').optional().default('self-signed'),
  ...keyFields,
  rootTtl: duration().prefault('10y'),
});

const intermediate = z.strictObject({
  mode: z.literal('intermediate'),
  directory: path.optional(),
  passphrase: secret.optional(),
  ...keyFields,
});

const sourceSettings = z.discriminatedUnion('mode', [selfSigned, intermediate]);
export type SourceSettings = z.output<typeof sourceSettings>;

const shared = {
  signing: z.enum(['delegated', 'direct']).optional(),
  issuerTtl: duration().optional(),
  next: sourceSettings.optional(),
};

export const authoritySettings = z.discriminatedUnion('mode', [selfSigned.extend(shared), intermediate.extend(shared)]);

export interface SourceContext extends Context {
  readonly keys: Keyring;
  readonly maxTtl: number;
  readonly serverId: SpiffeId;
  /** How long a delegated issuer lives. */
  readonly issuerTtl: number;
  /** Direct or delegated, as configured. */
  issuerFor(bundle: KeyCertBundle): Promise<Issuer>;
}

export async function openSource(settings: SourceSettings, context: SourceContext): Promise<Source> {
  switch (settings.mode) {
    case 'self-signed':
      return selfSignedSource(settings, context.keys, context);
    case 'intermediate': {
      const { directory, passphrase } = settings;
      if (directory) return directorySource({ directory, passphrase }, context.issuerFor, context);
      return { mode: 'intermediate', origin: 'the installed intermediate' };
    }
  }
}
