import { type Certificate, distinct, isSelfSigned } from './certificate.js';
import { PkiError } from './error.js';

/** Every reply carries every root, and Go gives up on a pool with very many. */
export const MAX_ROOTS = 32;

/** The roots of a root file. People export a whole chain into one; what another entry issued is not a root. */
export function trustAnchors(certificates: readonly Certificate[]): Certificate[] {
  const all = distinct(certificates);
  if (all.length > MAX_ROOTS) throw new PkiError(`there are ${all.length} roots; at most ${MAX_ROOTS} are allowed`);
  const leaf = all.find(({ isCa }) => !isCa);
  if (leaf) throw new PkiError(`root "${leaf.name}" is not a CA: it lacks basicConstraints CA:TRUE`);
  const hasParent = (child: Certificate): boolean =>
    all.some(({ subject, publicKey }) => subject.equals(child.issuer) && child.isSignedBy(publicKey));
  return all.filter((certificate) => isSelfSigned(certificate) || !hasParent(certificate));
}

/**
 * The trust bundle that `roots` make at `now`. rustls-webpki keeps no dates for a root, so ztunnel would go on trusting
 * one that has expired. If all have, they stay: an empty bundle is never published.
 */
export function servedRoots(roots: readonly Certificate[], now: number): readonly Certificate[] {
  const unexpired = roots.filter(({ notAfter }) => now <= notAfter);
  return unexpired.length > 0 ? unexpired : roots;
}

/** One for each root that {@link servedRoots} leaves out. */
export function expiryWarnings(roots: readonly Certificate[], now: number): string[] {
  const served = servedRoots(roots, now);
  return roots
    .filter((root) => !served.includes(root))
    .map(
      ({ name, notAfter }) =>
        `root "${name}" expired at ${new Date(notAfter).toISOString()}, and is left out of the trust bundle; remove it from the roots that you supply`,
    );
}
