import type { Lineage } from '../pki/serial.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import { refusal } from '../protocol/reasons.js';
import type { QueueLimits } from '../runtime/queue.js';
import type { Clock } from '../runtime/time.js';
import { type Verified, verifyCaller } from './chain.js';
import { idInTrustDomain } from './identity.js';
import { throttled } from './throttle.js';
import type { Caller, Credentials, Verifier } from './verifier.js';

/** Only a type. A private member cannot be written in a literal, and does not survive a spread. */
declare class Authentication {
  private readonly byAuthenticator: true;
}

type Peer = Pick<Caller, 'id' | 'principal' | 'attributes'> & Pick<Verified, 'verifier'>;

/** A caller that has passed every check. A `Caller` has not: it may be revoked, or hold a spent join token. */
export type Authenticated = Peer & Authentication;

/** Says who is calling, for any service but issuance. */
export interface Authenticator {
  /** Throws only a `Refusal`. It spends and renews nothing. */
  authenticate(credentials: Credentials): Promise<Authenticated>;
}

/** The verifiers, behind their two uses. Each has its own queues, so a flood of one does not hold up the other. */
export interface Verification {
  readonly authenticator: Authenticator;
  /** For the pipeline alone, which goes on to apply policy and to call `admit` and `spend`. */
  verifyForIssuance(credentials: Credentials): Promise<Verified>;
  backEndOf(credentials: Credentials): string | undefined;
  waiting(): number;
}

export interface VerificationOptions {
  readonly trustDomain: string;
  readonly limits: QueueLimits;
  readonly clock: Clock;
  /** Throws a `Refusal` if that cannot be told now. */
  isRevoked(idOrLineage: SpiffeId | Lineage): boolean;
}

export function createVerification(verifiers: readonly Verifier[], options: VerificationOptions): Verification {
  const { trustDomain, limits, clock, isRevoked } = options;
  /** Two verifiers may give their back ends the same name. */
  function backEndOf(credentials: Credentials): string | undefined {
    const names = verifiers.map((verifier) => verifier.backEndOf?.(credentials));
    const index = names.findIndex(Boolean);
    return index < 0 ? undefined : `${index} ${names[index]}`;
  }
  const chainOf = (chain: readonly Verifier[]) =>
    throttled((credentials) => verifyCaller(chain, credentials), limits, clock, backEndOf);
  const [issuance, services] = [chainOf(verifiers), chainOf(verifiers.map(withoutEnrolment))];

  async function authenticate(credentials: Credentials): Promise<Authenticated> {
    const { caller, verifier } = await services.verify(credentials);
    const { principal, attributes, lineage } = caller;
    const id = idInTrustDomain(caller.id, trustDomain);
    if (isRevoked(id) || (lineage && isRevoked(lineage))) throw refusal('revoked', 'the caller has been revoked');
    const peer: Peer = { id, principal, attributes, verifier };
    return peer as Authenticated;
  }

  return {
    authenticator: { authenticate },
    verifyForIssuance: issuance.verify,
    backEndOf,
    waiting: () => issuance.waiting() + services.waiting(),
  };
}

/** Refuses a credential whose checks need a CSR. The chain goes on, since another may have come with it. */
function withoutEnrolment(verifier: Verifier): Verifier {
  return {
    type: verifier.type,
    async verify(credentials) {
      const caller = await verifier.verify(credentials);
      if (!caller || !(caller.lineageFor || caller.spend || (caller.admit && !caller.admitOnlyRecords))) return caller;
      throw refusal('enrolment_only', 'this credential can only be traded for a certificate; call with that');
    },
  };
}
