import type { Authority, Grant } from '../ca/authority.js';
import { rootOfGrant } from '../ca/holders/reporter.js';
import { ownCasOf } from '../ca/own-cas.js';
import type { Config } from '../config/schema.js';
import { latestCertificates, shortCaId } from '../enrolment/latest-certificates.js';
import { type OwnCas, signerRecorder } from '../enrolment/signers.js';
import { backEndQueues } from '../issuance/back-end-queues.js';
import { auditDecision, type Decision } from '../issuance/decision.js';
import { createPipeline, type Pipeline } from '../issuance/pipeline.js';
import { createPolicy } from '../issuance/policy.js';
import { rateLimit } from '../issuance/rate-limit.js';
import { followRevocations } from '../revocation/follow.js';
import type { Cleanup } from '../runtime/cleanup.js';
import { explain } from '../runtime/errors.js';
import { fairQueue } from '../runtime/queue.js';
import { SECOND } from '../runtime/time.js';
import type { Metrics } from '../server/metrics.js';
import { groupCommit } from '../store/group-commit.js';
import { type Authenticator, createVerification } from '../verifiers/authenticator.js';
import { openVerifier } from '../verifiers/registry.js';
import type { Verifier, VerifierContext } from '../verifiers/verifier.js';
import type { Core } from './core.js';
import { startHolders } from './holders.js';
import { followReservedNames } from './reserved-names.js';

async function openVerifiers(
  core: Core,
  cas: Pick<VerifierContext, 'trust' | 'ownCas'>,
  cleanup: Cleanup,
): Promise<Verifier[]> {
  const verifiers: Verifier[] = [];
  // Certificates first, as in istiod. A VM goes on sending the token that it enrolled with, and that a token is spent
  // shows only once the CSR is read, when no other verifier can be asked.
  const rank = ({ type }: { type: string }): number => Number(type !== 'client-certificate');
  for (const settings of core.config.verifiers.toSorted((a, b) => rank(a) - rank(b))) {
    const verifier = await openVerifier(settings, { ...core, ...cas });
    cleanup.add(() => verifier.close?.());
    verifiers.push(verifier);
  }
  return verifiers;
}

/** So that other replicas, and later ones, know our leaves. No request waits for it: signing outlasts a store outage. */
async function keepSignersOnRecord(
  { store, problems, repeat }: Core,
  ownCas: () => OwnCas,
  cleanup: Cleanup,
): Promise<() => Promise<void>> {
  const write = signerRecorder(store);
  const record = () => problems.watch('signers', () => write(ownCas().signers));
  await record();
  cleanup.add(repeat(SECOND, record));
  return record;
}

async function noteMachine({ store, log }: Core, name: string, grant: Grant): Promise<void> {
  try {
    const { issuedAt, notAfter, trust } = grant;
    const root = rootOfGrant(grant);
    const latest = { issuedAt, notAfter, epoch: trust.epoch, root: root && shortCaId(root.caId) };
    await latestCertificates(store).update(name, () => latest);
  } catch (error) {
    log.warn({ machine: name, cause: explain(error) }, '`machines list` will not show this certificate');
  }
}

export interface IssuanceParts {
  readonly authority: Authority;
  readonly metrics: Metrics;
  readonly ownVerifiers: readonly Verifier[];
  /** With the policy that is in force now. */
  currentConfig?(): Config;
}

/** Wires the way from a request to a certificate. Other services share its verifiers through `authenticator`. */
export async function openPipeline(
  core: Core,
  parts: IssuanceParts,
  cleanup: Cleanup,
): Promise<Pipeline & { readonly authenticator: Authenticator }> {
  const { config, ledger, trustDomain, clock } = core;
  const { authority, metrics, ownVerifiers, currentConfig = () => config } = parts;
  const { limits, certificates, server } = config;

  const cas = { trust: () => authority.view().trust, ownCas: ownCasOf(authority) };
  const recordSigners = await keepSignersOnRecord(core, cas.ownCas, cleanup);
  const verifiers = [...ownVerifiers, ...(await openVerifiers(core, cas, cleanup))];
  const revocations = await followRevocations(core, certificates.maxTtl);
  cleanup.add(revocations.stop);
  const audit = core.auditLog();
  const bounds = { concurrency: limits.concurrency, capacity: limits.queue };
  const { authenticator, verifyForIssuance, backEndOf, waiting } = createVerification(verifiers, {
    trustDomain,
    limits: bounds,
    clock,
    isRevoked(key) {
      // Throws once this replica's copy of the revocations is too old to rely on.
      revocations.longestTtl();
      return revocations.has(key);
    },
  });
  const [signingQueue, backEnds] = [fairQueue(bounds), backEndQueues(bounds, backEndOf)];
  metrics.gauge('castellan_queue_length', 'Requests that are waiting in the queue.', () => [
    [waiting() + backEnds.waiting() + signingQueue.waiting()],
  ]);
  const reservedNames = await followReservedNames(core, cleanup);
  const holders = ledger ? undefined : await startHolders(core, authority, cleanup);

  const pipeline = createPipeline({
    verify: verifyForIssuance,
    policy: createPolicy({
      trustDomain,
      ...certificates,
      serverId: server.id,
      reservedNames,
      rules: () => currentConfig().policy,
      revocations,
    }),
    rateLimit: rateLimit(limits, clock),
    signingQueue,
    backEndQueues: backEnds,
    authority,
    record: ledger && groupCommit(ledger, core.problems),
    noteMachine: (lineage, grant) => noteMachine(core, lineage, grant),
    report(decision: Decision) {
      auditDecision(audit, decision);
      metrics.count(decision);
      const { grant, facts } = decision;
      if (grant) void recordSigners();
      if (grant && facts.id) holders?.add(facts.id, grant);
    },
  });
  return { ...pipeline, authenticator };
}
