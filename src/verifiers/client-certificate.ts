import { z } from 'zod';
import { type Enrolment, enrolments } from '../enrolment/enrolments.js';
import {
  isSuperseded,
  type Presented,
  renewalRecords,
  renewalsOf,
  withPresented,
  withSuperseded,
} from '../enrolment/renewals.js';
import type { OwnCas } from '../enrolment/signers.js';
import { idPattern } from '../protocol/id-pattern.js';
import { orUnavailable, refusal } from '../protocol/reasons.js';
import { type Refusal, UsageError } from '../runtime/errors.js';
import { duration } from '../runtime/settings.js';
import { formatTime } from '../runtime/time.js';
import type { Versioned } from '../store/records.js';
import {
  chainValidator,
  type Identified,
  identify,
  type PresentedChain,
  type ValidatedChain,
} from './presented-certificate.js';
import type { Caller, Verifier, VerifierContext } from './verifier.js';

export const clientCertificateSettings = z.strictObject({
  type: z.literal('client-certificate'),
  /** These may renew without having enrolled. */
  ids: z.array(idPattern).default([]),
  gracePeriod: duration(0).prefault('7d'),
});

const NO_CAS: OwnCas = { roots: [], formerRoots: [], signers: [] };

const invalid = (cause: unknown): Refusal =>
  refusal('certificate_invalid', 'the client certificate is not valid here', { cause });
const fromStore = <T>(call: () => Promise<T>): Promise<T> =>
  orUnavailable('store_unavailable', 'the enrolment cannot be checked just now', call);

/** Lets an enrolled machine, or a listed ID, renew with the certificate that it holds. It is checked on every call. */
export function clientCertificateVerifier(
  context: VerifierContext,
  { ids, gracePeriod }: z.output<typeof clientCertificateSettings>,
): Verifier {
  const { store, clock, ownCas = () => NO_CAS, trustDomain, log } = context;
  const foreign = ids.find((pattern) => pattern.trustDomain !== trustDomain);
  if (foreign)
    throw new UsageError(`${foreign.text} is outside trust domain ${trustDomain}; correct it or trustDomain`);
  const [machines, renewals] = [enrolments(store), renewalRecords(store)];
  const validateChain = chainValidator();

  async function refuseIfSuperseded(
    { name, value }: Versioned<Enrolment>,
    presented: Presented,
    address: string,
  ): Promise<void> {
    if (!isSuperseded(renewalsOf(value, (await renewals.get(name))?.value), presented, clock())) return;
    const { serial } = presented;
    await renewals.update(name, (stored) =>
      withSuperseded(renewalsOf(value, stored), { serial, address, at: clock() }),
    );
    throw refusal(
      'certificate_superseded',
      'this machine has renewed with later certificates; if it is a clone or was restored from a snapshot, enrol it again',
      {
        cause: `${serial} is an earlier certificate of machine ${name} (${value.id})`,
      },
    );
  }

  /** A stolen CA key can backdate any certificate, and an old workload key has a real one. Neither is the latest key. */
  function checkGracePeriod({ leaf }: ValidatedChain, { holdsLatestKey }: Identified): void {
    if (holdsLatestKey && gracePeriod > 0 && clock() <= leaf.notAfter + gracePeriod) return;
    const why = holdsLatestKey ? 'the grace period is over' : "its key is not an enrolled machine's latest";
    throw refusal('certificate_expired', 'the client certificate has lapsed; enrol again', {
      cause: `${leaf.serial}: ${why}`,
    });
  }

  async function recordRenewal(
    { name, value, version }: Versioned<Enrolment>,
    presented: Presented,
    keys: string[],
  ): Promise<void> {
    // If another request of this machine came between, its keys stand. But the machine may have been forgotten.
    const stored =
      (await machines.put(name, { ...value, seenAt: clock(), keys }, version)) ?? (await machines.get(name));
    if (stored?.value.enrolledAt !== value.enrolledAt) {
      throw refusal('not_enrolled', 'the enrolment has ended', { cause: value.id });
    }
    await renewals.update(name, (history) => withPresented(renewalsOf(value, history), presented, clock()));
  }

  async function callerOf(chain: ValidatedChain, address: string): Promise<Caller> {
    const { leaf, id, lapsed } = chain;
    const identified = await identify(chain, ownCas(), context);
    const { issuedByUs, issuedAt, lineage, keyHash, machine } = identified;
    const presented = { serial: leaf.serial, issuedAt };

    // First, since a clone's certificate has often expired by the time it is superseded.
    if (issuedByUs && machine) await refuseIfSuperseded(machine, presented, address);
    if (lapsed) checkGracePeriod(chain, identified);
    if (!issuedByUs) throw invalid(`this CA did not issue ${leaf.serial}, which is from "${leaf.issuerName}"`);

    const caller = { id, principal: `${lapsed ? 'lapsed-' : ''}certificate:${leaf.serial}`, lineage };
    if (!machine) {
      if (ids.some((pattern) => pattern.match(id))) return { ...caller, attributes: {} };
      throw refusal('not_enrolled', 'only an enrolled machine or a listed ID may renew by certificate', { cause: id });
    }
    return {
      ...caller,
      attributes: machine.value.attributes,
      enrolled: true,
      // The grace period is only for getting a new certificate.
      admitOnlyRecords: !lapsed,
      async admit(csr) {
        await fromStore(() => recordRenewal(machine, presented, [...new Set([csr.keyHash, keyHash])]));
        if (lapsed) {
          log.warn({ id, serial: leaf.serial, notAfter: formatTime(leaf.notAfter) }, 'renewing in the grace period');
        }
      },
    };
  }

  return {
    type: 'client-certificate',
    async verify(credentials) {
      const presented = credentials.certificates();
      if (presented.length === 0) return undefined;
      let chain: ValidatedChain;
      try {
        chain = validateChain(presented as PresentedChain, ownCas(), clock());
      } catch (cause) {
        throw invalid(cause);
      }
      return fromStore(() => callerOf(chain, credentials.address));
    },
  };
}
