import { randomUUID } from 'node:crypto';
import type { Audit } from '../audit/log.js';
import type { Grant } from '../ca/authority.js';
import { refusal } from '../protocol/reasons.js';
import { explain, Refusal } from '../runtime/errors.js';

/** What is known about a request so far. */
export interface Facts {
  readonly requestId: string;
  readonly address?: string;
  verifier?: string;
  principal?: string;
  /** The reason for which another of the caller's credentials was refused. */
  rejected?: string;
  /** The caller's own ID. */
  caller?: string;
  /** The ID that the certificate is for. */
  id?: string;
  /** Why a credential stays spent though its caller got no certificate. */
  notRefunded?: string;
}

/** How a request ended. `elapsed` is in milliseconds. */
export type Decision = {
  readonly facts: Facts;
  readonly elapsed: number;
  /** Who the caller said it was. It is read only for a refusal that gets its own audit line. */
  unverified?(): object | undefined;
} & (
  | { readonly grant: Grant; readonly refusal?: undefined }
  | { readonly grant?: undefined; readonly refusal: Refusal }
);

export const newRequestId: () => string = randomUUID;

/** Runs `work`, and reports how it ended exactly once. Whatever it throws leaves as a `Refusal`. */
export async function decide(
  facts: Facts,
  report: (decision: Decision) => void,
  work: (facts: Facts) => Promise<Grant>,
): Promise<Grant> {
  const began = performance.now();
  let grant: Grant;
  try {
    grant = await work(facts);
  } catch (cause) {
    const refused =
      cause instanceof Refusal ? cause : refusal('internal_error', 'the CA failed unexpectedly', { cause });
    report({ facts, refusal: refused, elapsed: performance.now() - began });
    throw refused;
  }
  report({ facts, grant, elapsed: performance.now() - began });
  return grant;
}

const MAX_CAUSE = 1000;

export function auditDecision(audit: Audit, { facts, grant, refusal, unverified }: Decision): void {
  if (grant) {
    audit.write({ audit: 'issued', ...facts, serial: grant.serial, notAfter: new Date(grant.notAfter).toISOString() });
    return;
  }
  const { reason, message, cause } = refusal;
  audit.refuse(facts.caller ?? facts.address ?? 'controller', reason, () => {
    const explained = cause === undefined ? undefined : explain(cause).slice(0, MAX_CAUSE);
    return { audit: 'refused', ...facts, reason, message, cause: explained, unverified: unverified?.() };
  });
}
