import { type Enrolment, enrolments, newEnrolment } from '../enrolment/enrolments.js';
import type { VerifiedCsr } from '../pki/csr.js';
import { lineageFrom } from '../pki/serial.js';
import { orUnavailable, refusal } from '../protocol/reasons.js';
import type { Refusal } from '../runtime/errors.js';
import type { Caller, VerifierContext } from './verifier.js';

type Machine = Pick<Caller, 'id' | 'principal' | 'attributes'>;
type StoreContext = Pick<VerifierContext, 'store' | 'clock'>;

const fromStore = <T>(call: () => Promise<T>): Promise<T> =>
  orUnavailable('store_unavailable', 'the enrolment cannot be recorded just now', call);
const alreadyEnrolled = (): Refusal =>
  refusal(
    'already_enrolled',
    'this machine has enrolled with another key; renew by certificate, or have it released with `castellan machines forget`',
  );

/** A caller whose lineage follows from its principal, so that coming back with a new token undoes no revocation. */
export function withLineage(machine: Machine): Caller {
  return { ...machine, lineage: lineageFrom(machine.principal) };
}

/** The record of `machine` once `csr` is certified. `current` is absent at first use. */
function enrol(machine: Machine, csr: VerifiedCsr, current: Enrolment | undefined, now: number): Enrolment {
  const fresh = newEnrolment(machine, csr, now);
  if (!current) return fresh;
  // A lineage is a short hash, and some principals are partly of the caller's choosing.
  if (current.principal !== machine.principal) throw alreadyEnrolled();
  const keys = [...new Set([csr.keyHash, ...current.keys])].slice(0, 2);
  return { ...fresh, enrolledAt: current.enrolledAt, keys };
}

/** A caller that is enrolled as it is admitted, and may from then on renew by certificate. */
export function enrolling(
  machine: Machine,
  { store, clock }: StoreContext,
  /** Throws to refuse the key. */
  checkKey?: (csr: VerifiedCsr) => void,
): Caller {
  const records = enrolments(store);
  const name = lineageFrom(machine.principal);
  return {
    ...withLineage(machine),
    enrolled: true,
    admit: (csr) =>
      fromStore(async () => {
        checkKey?.(csr);
        const current = await records.get(name);
        if (await records.put(name, enrol(machine, csr, current?.value, clock()), current?.version)) return;
        // Another request came between. This one needs no write of its own if that one's record would admit it.
        await records.update(name, (winner) => {
          const next = enrol(machine, csr, winner, clock());
          return winner?.id === next.id ? winner : next;
        });
      }),
  };
}

/** As {@link enrolling}, for a credential that others could replay: after its first use it needs the machine's key. */
export function enrollingOnce(machine: Machine, { store, clock }: StoreContext): Caller {
  const records = enrolments(store);
  const name = lineageFrom(machine.principal);

  function bind(csr: VerifiedCsr, current: Enrolment | undefined, now: number): Enrolment {
    if (current && !current.keys.includes(csr.keyHash)) throw alreadyEnrolled();
    return enrol(machine, csr, current, now);
  }

  return {
    ...withLineage(machine),
    enrolled: true,
    admit: (csr) => fromStore(async () => void bind(csr, (await records.get(name))?.value, clock())),
    spend: (csr, issuedAt) =>
      fromStore(async () => {
        const created = await records.put(name, bind(csr, undefined, issuedAt));
        if (created) return async () => void (await records.delete(created));
        // A retry writes too: the new version keeps the first request from refunding the binding that it relies on.
        await records.update(name, (current) => bind(csr, current, issuedAt));
        return undefined;
      }),
  };
}
