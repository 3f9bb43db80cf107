import type { Certificate } from './certificate.js';
import { PkiError } from './error.js';
import { ANY_USAGE, CLIENT_AUTH, KEY_CERT_SIGN, SERVER_AUTH, unknownCritical } from './extensions.js';
import { checkNameConstraints } from './name-constraints.js';

/** A certificate, its issuer, and so on up to a trusted root, which is last. */
export type Path = readonly [Certificate, ...Certificate[]];

export interface PathOptions {
  /** Untrusted, in any order. */
  readonly intermediates: readonly Certificate[];
  readonly roots: readonly Certificate[];
  /** The time at which every certificate on the path must be valid. */
  readonly at: number;
}

const MAX_SIGNATURE_CHECKS = 64;

// rustls-webpki counts a modulus in whole octets, and some tools make keys of 2047 bits.
const MIN_RSA_BITS = 2041;

// md5WithRSA, sha1WithRSA and ecdsa-with-SHA1, which Go and rustls refuse.
const WEAK_SIGNATURES = ['2a864886f70d010104', '2a864886f70d010105', '2a8648ce3d0401'];

/**
 * Finds a valid path from `start` to one of `roots` (RFC 5280, 6), or throws with what is wrong. If `start` is a CA,
 * the path must leave it room to issue leaves.
 */
export function buildPath(start: Certificate, { intermediates, roots, at }: PathOptions): Path {
  let budget = MAX_SIGNATURE_CHECKS;
  let invalid: PkiError | undefined;
  let deadEnd = start;
  // Of a CA certificate and its renewal, the one that lasts longer is tried first.
  const candidates = [roots, intermediates].flatMap((cas) => cas.toSorted((a, b) => b.notAfter - a.notAfter));

  function extend(path: Path, top: Certificate): Path | undefined {
    if (roots.some((root) => root.fingerprint === top.fingerprint)) {
      invalid = findFault(path, at);
      return invalid ? undefined : path;
    }
    deadEnd = top;
    for (const parent of candidates) {
      if (!parent.subject.equals(top.issuer) || path.includes(parent)) continue;
      // Between a root's self-signed certificate and its cross-certificate, a path needs only the second.
      if (parent.caId === top.caId && path.length > 1 && !roots.includes(parent)) continue;
      if (--budget < 0) throw new PkiError('there are too many candidate issuers to try');
      const found = top.isSignedBy(parent.publicKey) && extend([...path, parent], parent);
      if (found) return found;
    }
    return undefined;
  }

  const path = extend([start], start);
  if (path) return path;
  throw invalid ?? missingIssuer(deadEnd, candidates);
}

/** Says why nothing is the issuer of `child`, even where something looks like it. */
function missingIssuer(child: Certificate, candidates: readonly Certificate[]): PkiError {
  const { name, issuer, issuerName, authorityKeyId } = child;
  const hasKeyId = ({ keyId }: Certificate): boolean => authorityKeyId !== undefined && !!keyId?.equals(authorityKeyId);
  const named = candidates.find((ca) => ca.subject.equals(issuer) && hasKeyId(ca));
  if (named && !child.isSignedBy(named.publicKey)) {
    return new PkiError(
      `the signature on "${name}" is damaged, forged, or by an algorithm that OpenSSL does not verify`,
    );
  }
  // A CA that was issued again with its old key may no longer have the name that it signed under.
  const renamed = candidates.find((ca) => !ca.subject.equals(issuer) && (ca.name === issuerName || hasKeyId(ca)));
  if (!renamed || !child.isSignedBy(renamed.publicKey)) {
    return new PkiError(`"${name}" was issued by "${issuerName}", whose key is not among the trusted roots`);
  }
  const difference = renamed.name === issuerName ? 'in another encoding (ASN.1 string type)' : `as "${issuerName}"`;
  return new PkiError(
    `"${name}" is signed by the key of "${renamed.name}" but names its issuer ${difference}, and Go and rustls-webpki compare names octet for octet, so one of the two must be issued again`,
  );
}

export function rootOf(path: Path): Certificate {
  return path.at(-1) ?? path[0];
}

/** The first moment at which some certificate of `path` expires. */
export function earliestExpiry(path: readonly Certificate[]): number {
  return Math.min(...path.map(({ notAfter }) => notAfter));
}

/** How many more levels of CA may go beneath the first certificate of a CA's path. */
export function levelsLeft(path: Path): number {
  return Math.min(...path.map(({ maxPathLength = Infinity }, below) => maxPathLength - below));
}

function findFault(path: Path, at: number): PkiError | undefined {
  const [start] = path;
  const cas = start.isCa ? path : path.slice(1);
  try {
    for (const certificate of path) checkCertificate(certificate, at, certificate === rootOf(path));
    cas.forEach(checkCa);
    if (!start.isCa) checkNameConstraints(cas, start);
    return undefined;
  } catch (error) {
    if (error instanceof PkiError) return error;
    throw error;
  }
}

function checkCertificate(certificate: Certificate, at: number, isRoot: boolean): void {
  const { name, notBefore, notAfter } = certificate;
  if (at > notAfter) throw new PkiError(`"${name}" expired at ${new Date(notAfter).toISOString()}`);
  if (at < notBefore) throw new PkiError(`"${name}" is not valid until ${new Date(notBefore).toISOString()}`);
  const unknown = unknownCritical(certificate);
  if (unknown) throw new PkiError(`"${name}" has a critical extension that Go refuses (${unknown})`);
  if (!isRoot && WEAK_SIGNATURES.includes(certificate.signatureOid)) {
    throw new PkiError(`"${name}" is signed with SHA-1 or MD5, which Go and rustls-webpki refuse`);
  }
}

function checkCa(ca: Certificate, casBelow: number): void {
  const { name, keyUsage = KEY_CERT_SIGN, maxPathLength = Infinity, extendedKeyUsage } = ca;
  if (!ca.isCa) throw new PkiError(`"${name}" is not a CA: it lacks basicConstraints CA:TRUE`);
  if (!(keyUsage & KEY_CERT_SIGN)) throw new PkiError(`the key usage of "${name}" lacks keyCertSign`);
  const { modulusLength = Infinity } = ca.publicKey.asymmetricKeyDetails ?? {};
  if (modulusLength < MIN_RSA_BITS)
    throw new PkiError(`the key of "${name}" has ${modulusLength} bits, and rustls-webpki needs 2048`);
  if (casBelow > maxPathLength) {
    throw new PkiError(`the path length of "${name}" allows ${maxPathLength} CAs beneath it, not ${casBelow}`);
  }
  if (extendedKeyUsage && ![SERVER_AUTH, CLIENT_AUTH].every((usage) => extendedKeyUsage.includes(usage))) {
    const any = extendedKeyUsage.includes(ANY_USAGE) ? ', since OpenSSL does not count anyExtendedKeyUsage' : '';
    throw new PkiError(`the extended key usage of "${name}" must name both serverAuth and clientAuth${any}`);
  }
}
