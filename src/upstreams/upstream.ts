import type { VerifiedCsr } from '../pki/csr.js';
import type { SpiffeId } from '../pki/spiffe-id.js';

export interface LeafRequest {
  /** PKCS#10, as PEM. It has been vetted: it asks for nothing that was not approved. */
  readonly csr: string;
  readonly keyFamily: VerifiedCsr['keyFamily'];
  readonly id: SpiffeId;
  readonly hosts: readonly string[];
  readonly ttl: number;
  /** Istio's `CertSigner`, as the caller sent it. */
  readonly certSigner?: string;
}

export interface CaRequest {
  readonly csr: string;
  /** The common name in `csr`, for an upstream that does not take it from there. */
  readonly commonName: string;
  readonly ttl: number;
}

/**
 * A CA elsewhere that signs for us. Both kinds of signing give PEM, the new certificate first and then whatever came
 * with it, and none of that is trusted. A `Refusal` is the upstream's answer to one request. Any other error is an
 * outage. Opening one reaches nothing.
 */
export interface Upstream {
  /** Names it in messages. */
  readonly name: string;
  /** Whether a certificate gets its names from the CSR, and not from us. */
  readonly copiesNames: boolean;
  /** It grants no shorter lifetime than this. */
  readonly minTtl: number;
  /** The pause between an RA's trials of it while it fails, where each trial may be billed. */
  readonly probePause?: number;
  signLeaf(request: LeafRequest): Promise<string>;
  /** Asks for a CA that may issue only leaves. Absent where the protocol cannot. */
  signCa?(request: CaRequest): Promise<string>;
  /** Names any missing permission that one signing would not show. */
  check?(): Promise<void>;
  /** Ends the calls under way too. */
  close(): Promise<void>;
}
