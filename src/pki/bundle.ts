import { type Certificate, distinct, isSelfSigned } from './certificate.js';
import { PkiError } from './error.js';
import { checkNameConstraints } from './name-constraints.js';
import { URI } from './names.js';
import { buildPath, earliestExpiry, type Path, rootOf } from './path.js';
import { describeKey, type Signer, signatureScheme } from './signer.js';

/** Every reply carries every root, and Go gives up on a pool with very many. */
export const MAX_ROOTS = 32;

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
  /** Flaws that some peers forgive and others do not. */
  readonly warnings: readonly string[];
}

export interface BundleParts {
  readonly signer: Signer;
  readonly certificate: Certificate;
  /** In any order. Repeats, roots and strangers do no harm. */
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
  const path = buildPath(certificate, { intermediates: distinct([...chain, ...parts.roots]), roots, at: now });
  checkNameConstraints(path, { uris: [`spiffe://${trustDomain}/workload`], hosts: [] });
  const bundle: Omit<KeyCertBundle, '__brand'> = {
    signer,
    certificate,
    path,
    intermediates: path.slice(0, -1),
    roots,
    notAfter: earliestExpiry(path),
    warnings: path.flatMap((ca) => flaws(ca, ca === rootOf(path))),
  };
  return Object.freeze(bundle) as KeyCertBundle;
}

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

function flaws(ca: Certificate, isRoot: boolean): string[] {
  const strict = 'strict verifiers, such as Python 3.13, refuse the chain';
  const found = [
    ca.keyUsage === undefined && `has no key usage; ${strict}`,
    !ca.keyId && `has no subject key identifier; ${strict}`,
    !isRoot && !ca.authorityKeyId && `has no authority key identifier; ${strict}`,
    isRoot && !isSelfSigned(ca) && 'is used as a root but is not self-signed; OpenSSL refuses such a partial chain',
    [...ca.permitted, ...ca.excluded].some(({ tag }) => tag === URI) &&
      'has a URI name constraint; rustls-webpki refuses those, so ztunnel is likely to refuse the chain',
  ];
  return found.flatMap((flaw) => (flaw ? [`"${ca.name}" ${flaw}`] : []));
}
