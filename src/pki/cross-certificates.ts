import { type Certificate, isSelfSigned } from './certificate.js';
import type { Path } from './path.js';

/** A warning for each valid certificate in `supplied` that certifies a CA of `path` under another issuer. */
export function droppedCrossCertificates(path: Path, supplied: readonly Certificate[], now: number): string[] {
  const isCross = (other: Certificate): boolean => {
    const level = path.findIndex(({ caId }) => caId === other.caId);
    const issuer = path[level + 1] ?? path[level];
    // What the same issuer signed is only a renewal.
    return level >= 0 && issuer !== undefined && !other.isSignedBy(issuer.publicKey);
  };
  return supplied
    .filter((other) => now <= other.notAfter && !path.some(({ fingerprint }) => fingerprint === other.fingerprint))
    .filter((other) => isCross(other) && !isSelfSigned(other))
    .map(
      ({ name, issuerName }) =>
        `the cross-certificate of "${name}" by "${issuerName}" is dropped, since leaves go out with one path; peers that trust only that issuer refuse them until they have root "${path.at(-1)?.name}"`,
    );
}
