// The verifiers that judge our leaves, each with the software that an operator knows it by.
export const GO = 'Go (istio-agent, grpc-go, go-spiffe)';
export const WEBPKI = 'rustls-webpki (ztunnel)';
export const WEBPKI_RING = 'rustls-webpki with ring (ztunnel, unless it is built with AWS-LC)';
export const OPENSSL = 'OpenSSL (curl, nginx, Node)';
export const STRICT_OPENSSL = 'strict verifiers (Python 3.13)';

/** Something in a certificate for which some peers refuse it. */
export interface Flaw {
  /** Follows the certificate's name in a sentence. */
  readonly what: string;
  readonly peers: readonly string[];
  readonly remedy: string;
}

/** The flaw, if any peer minds it. A peer that does not is given as `false`. */
export function flaw(what: string, remedy: string, ...minding: readonly (string | false | undefined)[]): Flaw[] {
  const peers = minding.filter((peer) => typeof peer === 'string');
  return peers.length > 0 ? [{ what, peers, remedy }] : [];
}
