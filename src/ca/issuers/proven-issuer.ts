import type { KeyCertBundle } from '../../pki/bundle.js';
import { rootOf } from '../../pki/path.js';
import { type TrialContext, tryAsServer } from '../trial.js';
import type { Issuer } from './issuer.js';
import { localIssuer } from './local-issuer.js';

/** A {@link localIssuer} that has passed the trial. Every key that signs leaves in this process comes through here. */
export async function provenIssuer(
  bundle: KeyCertBundle,
  context: TrialContext & { readonly distributionPoint?: string },
): Promise<Issuer> {
  const issuer = localIssuer(bundle, context.distributionPoint);
  // The clock of an upstream that has just signed the certificate may be a little ahead of ours.
  const clock = (): number => Math.max(context.clock(), bundle.certificate.notBefore);
  await tryAsServer(issuer, bundle.roots, [rootOf(bundle.path)], { ...context, clock });
  return issuer;
}
