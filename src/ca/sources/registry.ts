import { z } from 'zod';
import type { KubernetesContext } from '../../kubernetes/context.js';
import type { KeyCertBundle } from '../../pki/bundle.js';
import { KEY_TYPES } from '../../pki/signer.js';
import { duration, path, secret } from '../../runtime/settings.js';
import { caUpstreamSettings, leafUpstreamSettings, openUpstream } from '../../upstreams/registry.js';
import type { DelegationContext } from '../issuers/delegated-issuer.js';
import type { ForwardingContext } from '../issuers/forwarding-issuer.js';
import type { Issuer } from '../issuers/issuer.js';
import type { Keyring } from '../keys/keyring.js';
import { directorySource } from './directory.js';
import { selfSignedSource } from './self-signed.js';
import type { Source } from './source.js';
import { upstreamSource } from './upstream.js';

const ROOTS_HELP = "must name a PEM file of the upstream's roots";

const keyFields = { keyType: z.enum(KEY_TYPES).default('P-256'), key: z.string().min(1).optional() };

const selfSigned = z.strictObject({
  mode: z.literal('self-signed').optional().default('self-signed'),
  ...keyFields,
  rootTtl: duration().prefault('10y'),
});

const intermediate = z
  .strictObject({
    mode: z.literal('intermediate'),
    directory: path.optional(),
    passphrase: secret.optional(),
    upstream: caUpstreamSettings.optional(),
    roots: path.optional(),
    ...keyFields,
  })
  .superRefine(({ directory, passphrase, upstream, roots, key }, context) => {
    const refuse = (name: string, message: string): void => context.addIssue({ code: 'custom', path: [name], message });
    if (upstream && directory) refuse('upstream', 'cannot go with directory; choose one of them');
    if (upstream && !roots) refuse('roots', ROOTS_HELP);
    if (roots && !upstream) refuse('roots', 'goes only with upstream');
    if (passphrase && !directory) refuse('passphrase', 'goes only with directory');
    if (key && (directory || upstream)) refuse('key', 'cannot go with directory or upstream, which use no key store');
  });

const ra = z.strictObject({
  mode: z.literal('ra'),
  upstream: leafUpstreamSettings,
  roots: z.string({ error: ROOTS_HELP }).pipe(path),
});

const sourceSettings = z.discriminatedUnion('mode', [selfSigned, intermediate, ra]);
export type SourceSettings = z.output<typeof sourceSettings>;

const shared = {
  create: z.boolean().default(true),
  signing: z.enum(['delegated', 'direct']).optional(),
  issuerTtl: duration().optional(),
  next: sourceSettings.optional(),
};

export const authoritySettings = z.discriminatedUnion('mode', [
  selfSigned.extend(shared),
  intermediate.safeExtend(shared),
  ra.extend(shared),
]);

export interface SourceContext extends ForwardingContext, DelegationContext, KubernetesContext {
  readonly keys: Keyring;
  readonly maxTtl: number;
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
      const { mode, directory, passphrase, upstream, roots } = settings;
      if (upstream && roots)
        return upstreamSource({ mode, roots }, await openUpstream(upstream, roots, context), context);
      if (directory) return directorySource({ directory, passphrase }, context.issuerFor, context);
      return { mode, origin: 'the installed intermediate' };
    }
    case 'ra':
      return upstreamSource(settings, await openUpstream(settings.upstream, settings.roots, context), context);
  }
}
