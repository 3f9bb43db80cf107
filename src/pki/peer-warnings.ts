import type { Certificate } from './certificate.js';
import { EXTENSION } from './extension-ids.js';
import { keyFlaws, signatureFlaws } from './flaws/algorithms.js';
import { intermediateFlaws, nameFlaws } from './flaws/constraints.js';
import { encodingFlaws } from './flaws/encoding.js';
import { type Flaw, flaw, GO, OPENSSL, STRICT_OPENSSL } from './flaws/flaw.js';
import { type Path, rootOf } from './path.js';

// The trial handshake asks OpenSSL, which is more lenient than Go and rustls-webpki. The rules in flaws/ say what those
// refuse, and the integration suite holds each rule to the real library.

/** What some peers refuse in `path` or in the trust bundle, though others accept it. `path` may start at a leaf. */
export function peerWarnings(path: Path, roots: readonly Certificate[]): string[] {
  const root = rootOf(path);
  const cas = path.filter(({ isCa }) => isCa);
  const leafHasPolicies = !path[0].isCa && path[0].extensions.has(EXTENSION.certificatePolicies);

  function flawsOf(certificate: Certificate): Flaw[] {
    const isRoot = certificate === root;
    const common = [...encodingFlaws(certificate, isRoot), ...(isRoot ? [] : signatureFlaws(certificate))];
    if (!certificate.isCa) return common;
    return [
      ...common,
      ...keyFlaws(certificate, true),
      ...nameFlaws(certificate),
      ...(isRoot ? [] : intermediateFlaws(certificate, cas.indexOf(certificate), leafHasPolicies)),
      ...opensslFlaws(certificate, isRoot),
    ];
  }

  const onPath = path.flatMap((certificate) =>
    flawsOf(certificate).map(
      ({ what, peers, remedy }) =>
        `"${certificate.name}" ${what}, so ${peers.join(' and ')} will refuse the chain; ${remedy}`,
    ),
  );
  // Other peers pass over a root that they cannot parse.
  const passedOn = roots
    .filter(({ fingerprint }) => fingerprint !== root.fingerprint)
    .flatMap((other) =>
      [...encodingFlaws(other, true), ...keyFlaws(other, false)]
        .filter(({ peers }) => peers.includes(GO))
        .map(
          ({ what }) =>
            `root "${other.name}" ${what}, so Go cannot parse it, and go-spiffe will refuse the whole trust bundle; remove that root`,
        ),
    );
  return [...onPath, ...passedOn];
}

/** What OpenSSL refuses under other settings than the trial's, which are Envoy's. */
function opensslFlaws(ca: Certificate, isRoot: boolean): Flaw[] {
  const strict = ca.version === 3 && STRICT_OPENSSL;
  const add = 'have it issued again with one';
  return [
    ...flaw('has no key usage', add, ca.keyUsage === undefined && strict),
    ...flaw('has no subject key identifier', add, !ca.keyId && strict),
    ...flaw('has no authority key identifier', add, !isRoot && !ca.authorityKeyId && strict),
    ...flaw(
      'is used as a root but is not self-signed',
      'supply the root above it, or have those peers allow a partial chain',
      isRoot && !ca.subject.equals(ca.issuer) && OPENSSL,
    ),
  ];
}
