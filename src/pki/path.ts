import type { Certificate } from './certificate.js';
import { PkiError } from './error.js';
import { ANY_USAGE, CLIENT_AUTH, KEY_CERT_SIGN, SERVER_AUTH } from './extensions.js';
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
      if (--budget < 0) throw new PkiError('there are too many candidate issuers to try');
      const found = top.isSignedBy(parent.publicKey) && extend([...path, parent], parent);
      if (found) return found;
    }
    return undefined;
  }

  const path = extend([start], start);
  if (path) return path;
  throw (
    invalid ??
    new PkiError(`"${deadEnd.name}" was issued by "${deadEnd.issuerName}", whose key is not among the trusted roots`)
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
  if (certificate.hasUnknownCritical) throw new PkiError(`"${name}" has a critical extension that peers would refuse`);
  if (!isRoot && WEAK_SIGNATURES.includes(certificate.signatureOid)) {
    throw new PkiError(`"${name}" is signed with SHA-1 or MD5, which peers refuse`);
  }
}

function checkCa(ca: Certificate, casBelow: number): void {
  const { name, keyUsage = KEY_CERT_SIGN, maxPathLength = Infinity, extendedKeyUsage = [ANY_USAGE] } = ca;
  if (!ca.isCa) throw new PkiError(`"${name}" is not a CA: it lacks basicConstraints CA:TRUE`);
  if (!(keyUsage & KEY_CERT_SIGN)) throw new PkiError(`the key usage of "${name}" lacks keyCertSign`);
  const { modulusLength = Infinity } = ca.publicKey.asymmetricKeyDetails ?? {};
  if (modulusLength < 2048) throw new PkiError(`the key of "${name}" has ${modulusLength} bits; peers need 2048`);
  if (casBelow > maxPathLength) {
    throw new PkiError(`the path length of "${name}" allows ${maxPathLength} CAs beneath it, not ${casBelow}`);
  }
  const allows = (usage: string): boolean => extendedKeyUsage.includes(usage);
  if (!allows(ANY_USAGE) && !(allows(SERVER_AUTH) && allows(CLIENT_AUTH))) {
    throw new PkiError(`the extended key usage of "${name}" must allow both serverAuth and clientAuth`);
  }
}
