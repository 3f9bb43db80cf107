import type { Authority, Grant } from '../ca/authority.js';
import type { Approved, LeafRequest } from '../ca/issuers/issuer.js';
import { readCsr, type VerifiedCsr } from '../pki/csr.js';
import { PkiError } from '../pki/error.js';
import { type Lineage, newLineage } from '../pki/serial.js';
import { orUnavailable, refusal } from '../protocol/reasons.js';
import { explain } from '../runtime/errors.js';
import { lull } from '../runtime/lull.js';
import type { Queue } from '../runtime/queue.js';
import type { LedgerEntry } from '../store/ledger.js';
import type { Verified } from '../verifiers/chain.js';
import { unverifiedClaims } from '../verifiers/unverified-claims.js';
import type { Credentials } from '../verifiers/verifier.js';
import { type BackEndQueues, needsBackEnd } from './back-end-queues.js';
import { type Decision, decide, type Facts } from './decision.js';
import type { Policy } from './policy.js';
import type { RateLimit } from './rate-limit.js';

/** A call to CreateCertificate, as it came. */
export interface CertificateRequest {
  readonly credentials: Credentials;
  readonly csr: string;
  /** Zero asks for the default. */
  readonly ttl: number;
  /** Istio's `ImpersonatedIdentity`. */
  readonly impersonate?: string;
  readonly certSigner?: string;
  /** Whether the caller has stopped waiting. */
  cancelled(): boolean;
}

export interface PipelineParts {
  verify(credentials: Credentials): Promise<Verified>;
  readonly policy: Policy;
  readonly rateLimit: RateLimit;
  readonly signingQueue: Queue;
  readonly backEndQueues: BackEndQueues;
  readonly authority: Pick<Authority, 'issue'>;
  /** Resolves once the entry is committed. Absent where there is no ledger. */
  readonly record?: (entry: LedgerEntry) => Promise<void>;
  /** Keeps what an enrolled machine was last issued. It does not throw. */
  noteMachine(lineage: Lineage, grant: Grant): Promise<void>;
  report(decision: Decision): void;
}

export interface Pipeline {
  /** Throws only a `Refusal`. */
  request(requestId: string, request: CertificateRequest): Promise<Grant>;
  /** For certificates that the CA's own controllers ask for. They are recorded and audited like any other. */
  own(requestId: string, principal: string, request: Omit<LeafRequest, 'lineage'>): Promise<Grant>;
}

type Origin = Pick<LedgerEntry, 'requestId' | 'verifier' | 'principal'>;
type Runner = <T>(task: () => Promise<T>) => Promise<T>;

export function createPipeline(parts: PipelineParts): Pipeline {
  const { verify, policy, rateLimit, signingQueue, backEndQueues, authority, record, noteMachine, report } = parts;

  /** The whole of a request, top to bottom. `facts` gathers what the audit line will say, however it ends. */
  async function handle(request: CertificateRequest, facts: Facts): Promise<Grant> {
    await lull();
    const verified = await verify(request.credentials);
    const { caller, verifier, rejected } = verified;
    Object.assign(facts, { verifier, principal: caller.principal, caller: caller.id, rejected });
    rateLimit(caller.id);

    // A request that may wait for its caller's back end runs in that back end's queue, and joins the signing queue,
    // which all callers share, only to be signed. Any other runs in the signing queue from start to end.
    const inSigningQueue: Runner = (task) => signingQueue.run(caller.id, request.cancelled, task);
    const [run, runSigning]: [Runner, Runner] = needsBackEnd(caller, request.impersonate)
      ? [(task) => backEndQueues.run(verified, request, task), inSigningQueue]
      : [inSigningQueue, (task) => task()];

    await lull();
    return run(async () => {
      const id = await policy.identityFor(caller, request.impersonate);
      facts.id = id;
      const csr = parseCsr(request.csr);
      const lineage = caller.lineageFor?.(csr) ?? caller.lineage ?? newLineage();
      const asked = { caller, id, csr, lineage, ttl: request.ttl, certSigner: request.certSigner };
      if (caller.admit) {
        // It may write, so it runs only for a request that policy allows.
        policy.approve(asked);
        await caller.admit(csr);
      }

      // Approved after all the waiting, during which the caller may have been revoked.
      const { approved, grant } = await runSigning(async () => {
        const approved = policy.approve(asked);
        return { approved, grant: await authority.issue(approved) };
      });

      // Racing requests may all get this far. Only those that can spend the credential get their certificates.
      if (caller.spend && request.cancelled()) throw refusal('cancelled', 'the caller stopped waiting');
      const refund = await caller.spend?.(csr, grant.issuedAt);
      try {
        await recorded(approved, grant, { requestId: facts.requestId, verifier, principal: caller.principal });
      } catch (error) {
        await refund?.().catch((cause: unknown) => Object.assign(facts, { notRefunded: explain(cause) }));
        throw error;
      }
      if (caller.enrolled && id === caller.id) await noteMachine(lineage, grant);
      return grant;
    });
  }

  async function recorded(approved: Approved, grant: Grant, origin: Origin): Promise<Grant> {
    if (!record) return grant;
    const { id, hosts, lineage, csr } = approved;
    const { serial, issuedAt, notAfter, issuerKeyId, trust } = grant;
    const entry: LedgerEntry = {
      serial,
      id,
      hosts,
      issuedAt,
      notAfter,
      keyType: csr.keyType,
      keyHash: csr.keyHash,
      lineage,
      issuerKeyId,
      epoch: trust.epoch,
      ...origin,
    };
    await orUnavailable('ledger_unavailable', 'the certificate could not be recorded', () => record(entry));
    return grant;
  }

  return {
    request(requestId, request) {
      const { credentials, impersonate } = request;
      const unverified = () => unverifiedClaims(credentials, impersonate);
      const reportWithClaims = (decision: Decision): void => report({ ...decision, unverified });
      return decide({ requestId, address: credentials.address }, reportWithClaims, (facts) => handle(request, facts));
    },
    own: (requestId, principal, request) =>
      decide({ requestId, verifier: 'controller', principal, id: request.id }, report, async () => {
        const approved = policy.approveOwn({ ...request, lineage: newLineage() });
        return recorded(approved, await authority.issue(approved), { requestId, verifier: 'controller', principal });
      }),
  };
}

function parseCsr(pem: string): VerifiedCsr {
  try {
    return readCsr(pem);
  } catch (error) {
    throw error instanceof PkiError ? refusal('csr_invalid', `the CSR is refused: ${error.message}`) : error;
  }
}
