import type { KnownRoots } from '../enrolment/join-tokens.js';
import type { Refund } from '../enrolment/redeem.js';
import type { OwnCas } from '../enrolment/signers.js';
import type { KubernetesContext } from '../kubernetes/context.js';
import type { VerifiedCsr } from '../pki/csr.js';
import type { Lineage } from '../pki/serial.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import type { Context } from '../runtime/context.js';
import type { Ledger } from '../store/ledger.js';
import type { Store } from '../store/store.js';

/** What a caller presented. None of it has been checked. */
export interface Credentials {
  /** The bearer token, without white space around it. */
  readonly token?: string;
  /** The network address that the call came from, without its port. It proves nothing. */
  readonly address: string;
  /** Tells apart the connections from one address. */
  readonly connection?: string;
  /** A request header, by its name in lower case. The values of one that was sent twice are joined by a comma. */
  header(name: string): string | undefined;
  /** The TLS client's certificates as DER, its own first. The handshake has proved that it holds that one's key. */
  certificates(): readonly Buffer[];
  /** Whether the caller has stopped waiting, for a verifier that makes callers queue. */
  cancelled?(): boolean;
}

/** Who a verifier says is calling. Revocation and the checks below are still to come: services use an `Authenticator`. */
export interface Caller {
  readonly id: SpiffeId;
  /** Names the credential in the ledger and the audit log. Never a secret. */
  readonly principal: string;
  /** Verified facts, for policy to use. */
  readonly attributes: Readonly<Record<string, string>>;
  /** Throws a `Refusal` unless this caller may have a certificate for `id`. Without it, a caller gets only its own. */
  mayActFor?(id: SpiffeId): Promise<void>;
  /** The lineage that its certificates continue. Without one, each certificate starts its own. */
  readonly lineage?: Lineage;
  /** In place of `lineage`, where that depends on the key. */
  lineageFor?(csr: VerifiedCsr): Lineage;
  /** Says that it is an enrolled machine, or becomes one with this request. */
  readonly enrolled?: boolean;
  /** Runs once policy has allowed the request, before signing. What it throws refuses the request. */
  admit?(csr: VerifiedCsr): Promise<void>;
  /** Says that the credential proves who is calling without `admit`, so services that issue nothing may take it. */
  readonly admitOnlyRecords?: boolean;
  /**
   * Runs once the certificate is signed, to spend a token or to bind a key, so that an outage uses up neither. If it
   * throws, the certificate is discarded. What it returns is called if the certificate cannot be recorded.
   */
  spend?(csr: VerifiedCsr, issuedAt: number): Promise<Refund | undefined>;
}

export interface Verifier {
  /** Names the verifier in the ledger, the audit log and metrics. */
  readonly type: string;
  /**
   * Gives undefined if the credential is not of this verifier's kind, which it must tell by shape alone, so that no
   * secret goes to another's back end. Throws a `Refusal`: `unauthenticated` if the credential is bad, `unavailable`
   * if that cannot be told now.
   */
  verify(credentials: Credentials): Promise<Caller | undefined>;
  /**
   * Names the back end that these credentials would wait for, so that its callers get a queue of their own. Gives
   * undefined for another verifier's credentials. The name must be one of a bounded set, never the caller's own text.
   */
  backEndOf?(credentials: Credentials): string | undefined;
  /** Reaches whatever `verify` depends on, for `castellan check`. */
  check?(): Promise<void>;
  /** What works, but not as configured. `castellan check` asks after `check`. */
  warnings?(): string[];
  close?(): Promise<void>;
}

export interface VerifierContext extends Context, KubernetesContext {
  readonly store: Store;
  readonly ledger?: Ledger;
  trust(): KnownRoots;
  /** Without it, as in `castellan check`, no client certificate is accepted. */
  ownCas?(): OwnCas;
}
