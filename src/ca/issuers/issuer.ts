import type { KeyCertBundle } from '../../pki/bundle.js';
import type { Certificate } from '../../pki/certificate.js';
import type { VerifiedCsr } from '../../pki/csr.js';
import type { Lineage } from '../../pki/serial.js';
import type { SpiffeId } from '../../pki/spiffe-id.js';

/** What a leaf is to say. */
export interface LeafRequest {
  readonly id: SpiffeId;
  /** DNS names and IP addresses to carry beside the ID. */
  readonly hosts: readonly string[];
  /** The whole of the subject, which is otherwise empty. */
  readonly commonName?: string;
  readonly csr: VerifiedCsr;
  readonly lineage: Lineage;
  readonly ttl: number;
  /** Istio's `CertSigner`, as the caller sent it. Only an upstream gives it a meaning. */
  readonly certSigner?: string;
}

/** Only a type. A private member cannot be written in a literal, and does not survive a spread. */
declare class Approval {
  private readonly byPolicy: true;
}

/** What policy has allowed. Only a cast makes one, and a test allows that in issuance/policy.ts alone. */
export type Approved = LeafRequest & Approval;

/** A request with its lifetime settled. */
export interface Order extends Omit<LeafRequest, 'ttl'> {
  readonly now: number;
  readonly notAfter: number;
  /** The leaf must chain to one of these. */
  readonly anchors: readonly Certificate[];
}

export interface Issued {
  /** PEM, one certificate each: the leaf, then its intermediates. */
  readonly chain: readonly string[];
  readonly serial: string;
  /** An upstream may grant another lifetime than was ordered. */
  readonly notAfter: number;
  readonly issuerKeyId: string;
}

/** Signs leaves, or has them signed. */
export interface Issuer {
  /** From the CA that signs leaves up to its root. Empty where that is not known before an upstream replies. */
  readonly path: readonly Certificate[];
  /** The CAs on `path` whose keys we can use, the leaves' own first. */
  readonly signers: readonly KeyCertBundle[];
  /** The CAs that an upstream has lately signed our leaves with. */
  readonly upstreamSigners?: readonly Certificate[];
  /** Whether the first of `path` is a short-lived CA whose key is only in this process's memory. */
  readonly delegated?: boolean;
  /** What some peers refuse in the chain, and what was supplied but is not sent. An upstream's come with its reply. */
  readonly warnings: readonly string[];
  /** No leaf can outlive this. */
  readonly notAfter: number;
  /** False from a failure to sign until `refresh` finds that it is over. */
  readonly working: boolean;
  /**
   * Present where an upstream picks the root. The server calls it each time it follows the record, with the roots
   * that leaves may chain to now. If it throws, the server stays with the issuer that it had.
   */
  prepare?(anchors: readonly Certificate[]): Promise<void>;
  issue(order: Order): Promise<Issued>;
  /** Upkeep, called about once a second. What it throws is reported, and the issuer stays in use. */
  refresh(): Promise<void>;
}
