import { type Certificate, distinct } from './certificate.js';
import { droppedCrossCertificates } from './cross-certificates.js';
import { PkiError } from './error.js';
import { checkNameConstraints } from './name-constraints.js';
import { buildPath, earliestExpiry, type Path } from './path.js';
import { peerWarnings } from './peer-warnings.js';
import { expiryWarnings, servedRoots, trustAnchors } from './roots.js';
import { describeKey, type Signer, signatureScheme } from './signer.js';

/** A signing key with all that its leaves need. Only {@link createBundle} makes one, and it is replaced whole. */
export interface KeyCertBundle {
  readonly __brand: 'KeyCertBundle';
  readonly signer: Signer;
  /** The signer's own certificate. */
  readonly certificate: Certificate;
  /** From `certificate` up to its root. */
  readonly path: Path;
  /** What a leaf is sent with: `path` without the root. */
  readonly intermediates: readonly Certificate[];
  /** The root of `path`, and any others to be trusted beside it. */
  readonly roots: readonly Certificate[];
  /** No leaf may outlive this. */
  readonly notAfter: number;
  /** Flaws that some peers forgive and others do not, and what was supplied but is not sent. */
  readonly warnings: readonly string[];
}

export interface BundleParts {
  readonly signer: Signer;
  readonly certificate: Certificate;
  /** In any order. Repeats, roots and unrelated certificates do no harm. */
  readonly chain?: readonly Certificate[];
  readonly roots: readonly Certificate[];
  readonly trustDomain: string;
  readonly now: number;
}

/** Throws unless these parts can yield leaves that peers will accept. */
export function createBundle(parts: BundleParts): KeyCertBundle {
  const { signer, certificate, chain = [], trustDomain, now } = parts;
  if (!signer.publicKey.equals(certificate.publicKey)) {
    const [key, certified] = [signer, certificate].map(({ publicKey }) => describeKey(publicKey));
    throw new PkiError(`the key (${key}) is not the one in certificate "${certificate.name}" (${certified})`);
  }
  signatureScheme(signer.publicKey);
  if (!certificate.isCa) throw new PkiError(`"${certificate.name}" is not a CA: it lacks basicConstraints CA:TRUE`);

  const roots = trustAnchors(parts.roots);
  const supplied = distinct([...chain, ...parts.roots]);
  const path = buildPath(certificate, { intermediates: supplied, roots, at: now });
  checkNameConstraints(path, { uris: [`spiffe://${trustDomain}/workload`], hosts: [] });
  const bundle: Omit<KeyCertBundle, '__brand'> = {
    signer,
    certificate,
    path,
    intermediates: path.slice(0, -1),
    roots,
    notAfter: earliestExpiry(path),
    warnings: [
      ...peerWarnings(path, servedRoots(roots, now)),
      ...droppedCrossCertificates(path, supplied, now),
      ...expiryWarnings(roots, now),
    ],
  };
  return Object.freeze(bundle) as KeyCertBundle;
}
