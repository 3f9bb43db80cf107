import { refusal } from '../protocol/reasons.js';
import { Refusal } from '../runtime/errors.js';
import type { Caller, Credentials, Verifier } from './verifier.js';

export const MAX_CREDENTIAL_BYTES = 16 * 1024;

export interface Verified {
  readonly caller: Caller;
  /** The type of the verifier that knew the caller. */
  readonly verifier: string;
  /** The reason for which an earlier verifier refused, if one did. */
  readonly rejected?: string;
}

/**
 * Asks each verifier in turn, and the first to know the caller wins. A rejection vetoes nothing: Istio's VMs send an
 * expired token beside a good certificate. If none wins, an outage outranks a rejection, so that the caller retries.
 */
export async function verifyCaller(verifiers: readonly Verifier[], credentials: Credentials): Promise<Verified> {
  if ((credentials.token?.length ?? 0) > MAX_CREDENTIAL_BYTES) {
    throw refusal('credential_too_large', `a credential is at most ${MAX_CREDENTIAL_BYTES} bytes`);
  }
  let reported: Refusal | undefined;
  for (const verifier of verifiers) {
    try {
      const caller = await verifier.verify(credentials);
      if (caller) return { caller, verifier: verifier.type, rejected: reported?.reason };
    } catch (cause) {
      const failure =
        cause instanceof Refusal
          ? cause
          : refusal('verifier_unavailable', 'the credential cannot be checked just now', { cause });
      if (!reported || (isFinal(reported) && !isFinal(failure))) reported = failure;
    }
  }
  if (reported) throw reported;
  throw credentials.token === undefined
    ? refusal('credential_missing', 'send a bearer token or a client certificate')
    : refusal('credential_unknown', 'no verifier knows this token');
}

function isFinal({ kind }: Refusal): boolean {
  return kind === 'unauthenticated' || kind === 'denied';
}
