import { Refusal, type RefusalKind } from '../runtime/errors.js';

/** Every reason code that Castellan gives, by kind. Clients and dashboards match on them, so none is ever renamed. */
export const REASONS = {
  unauthenticated: [
    'already_enrolled',
    'audience_mismatch',
    'ca_unknown',
    'certificate_expired',
    'certificate_invalid',
    'certificate_superseded',
    'cluster_unknown',
    'credential_missing',
    'credential_too_large',
    'credential_unknown',
    'digest_mistaken',
    'document_expired',
    'document_invalid',
    'enrolment_only',
    'key_mismatch',
    'not_enrolled',
    'token_expired',
    'token_invalid',
    'token_malformed',
    'token_not_exchangeable',
    'token_revoked',
    'token_spent',
    'token_unknown',
  ],
  denied: [
    'audience_denied',
    'cert_signer_denied',
    'dns_name_invalid',
    'dns_name_reserved',
    'ip_address_invalid',
    'ip_address_reserved',
    'common_name_invalid',
    'common_name_reserved',
    'foreign_trust_domain',
    'identity_invalid',
    'identity_reserved',
    'impersonation_denied',
    'jwt_disabled',
    'key_type_denied',
    'name_constrained',
    'namespace_denied',
    'not_allowed',
    'revoked',
    'role_denied',
    'scope_denied',
    'upstream_denied',
  ],
  invalid: [
    'audience_invalid',
    'cert_signer_invalid',
    'csr_invalid',
    'csr_names_required',
    'csr_not_forwardable',
    'upstream_invalid',
  ],
  unavailable: [
    'ca_not_ready',
    'cancelled',
    'horizon_exceeded',
    'keys_unavailable',
    'kubernetes_unavailable',
    'ledger_unavailable',
    'revocations_unavailable',
    'signer_unavailable',
    'store_unavailable',
    'sts_unavailable',
    'unreachable',
    'upstream_reply_invalid',
    'upstream_unavailable',
    'verifier_unavailable',
  ],
  overloaded: ['queue_full', 'queue_timeout', 'rate_limited', 'sts_busy', 'too_many_failures', 'upstream_overloaded'],
  internal: ['internal_error', 'reply_invalid'],
} as const satisfies Record<RefusalKind, readonly string[]>;

export type Reason<Kind extends RefusalKind = RefusalKind> = (typeof REASONS)[Kind][number];

const KIND_OF = Object.fromEntries(
  Object.entries(REASONS).flatMap(([kind, reasons]) => reasons.map((reason) => [reason, kind])),
) as Record<Reason, RefusalKind>;

/** How our own code refuses. The constructor takes any code, for custom verifiers and for other servers' replies. */
export function refusal(reason: Reason, message: string, options?: ErrorOptions): Refusal {
  return new Refusal(KIND_OF[reason], reason, message, options);
}

/** Runs a call to a dependency, so that its failure reads as an outage and never as the caller's fault. */
export async function orUnavailable<T>(
  reason: Reason<'unavailable'>,
  message: string,
  call: () => Promise<T>,
): Promise<T> {
  try {
    return await call();
  } catch (cause) {
    throw cause instanceof Refusal ? cause : refusal(reason, message, { cause });
  }
}
