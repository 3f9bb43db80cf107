import { createHash } from 'node:crypto';
import { z } from 'zod';
import { enrolments } from '../enrolment/enrolments.js';
import { type Certificate, parseCertificate } from '../pki/certificate.js';
import { buildPath } from '../pki/path.js';
import { lineageOfSerial } from '../pki/serial.js';
import { parseSpiffeId, type SpiffeId } from '../pki/spiffe-id.js';
import { idPattern } from '../protocol/id-pattern.js';
import { orUnavailable, refusal } from '../protocol/reasons.js';
import { UsageError } from '../runtime/errors.js';
import { duration } from '../runtime/settings.js';
import { formatTime } from '../runtime/time.js';
import type { Caller, Verifier, VerifierContext } from './verifier.js';

export const clientCertificateSettings = z.strictObject({
  type: z.literal('client-certificate'),
  /** These may renew without having enrolled. */
  ids: z.array(idPattern).default([]),
  gracePeriod: duration(0).prefault('7d'),
});

interface Presented {
  readonly leaf: Certificate;
  readonly id: SpiffeId;
  /** It was valid in its day, but it has expired or its root has been retired. */
  readonly lapsed: boolean;
}

const fromStore = <T>(call: () => Promise<T>): Promise<T> =>
  orUnavailable('store_unavailable', 'the enrolment cannot be checked just now', call);

/** Lets an enrolled machine, or a listed ID, renew with the certificate that it holds. It is checked on every call. */
export function clientCertificateVerifier(
  { store, ledger, clock, trust, trustDomain, log }: VerifierContext,
  { ids, gracePeriod }: z.output<typeof clientCertificateSettings>,
): Verifier {
  const foreign = ids.find((pattern) => pattern.trustDomain !== trustDomain);
  if (foreign)
    throw new UsageError(`${foreign.text} is outside trust domain ${trustDomain}; correct it or trustDomain`);
  const machines = enrolments(store);

  function read(der: Buffer, rest: readonly Buffer[]): Presented {
    const leaf = parseCertificate(der);
    const [uri, another] = leaf.uris;
    if (leaf.isCa || uri === undefined || another !== undefined) throw new Error('it is not a leaf with one SPIFFE ID');
    const id = parseSpiffeId(uri);
    const intermediates = rest.map(parseCertificate);
    const { roots, formerRoots } = trust();
    try {
      buildPath(leaf, { intermediates, roots, at: clock() });
      return { leaf, id, lapsed: false };
    } catch (error) {
      if (clock() < leaf.notBefore) throw error;
      buildPath(leaf, { intermediates, roots: [...roots, ...formerRoots], at: (leaf.notBefore + leaf.notAfter) / 2 });
      return { leaf, id, lapsed: true };
    }
  }

  async function callerOf({ leaf, id, lapsed }: Presented): Promise<Caller> {
    // In RA mode the upstream picks the serial, so only the ledger knows the lineage.
    const [entry] = (await ledger?.find({ serial: leaf.serial, limit: 1 })) ?? [];
    const lineage = entry?.lineage ?? lineageOfSerial(leaf.serial);
    const record = await machines.get(lineage);
    const machine = record?.value.id === id ? record.value : undefined;
    const key = createHash('sha256').update(leaf.spki).digest('hex');
    const holdsLatestKey = machine?.keys.includes(key) ?? false;

    // Whoever stole a retired CA key can backdate any certificate, and whoever found an old workload key has a real
    // one. Neither has the machine's latest key.
    if (lapsed && !(holdsLatestKey && gracePeriod > 0 && clock() <= leaf.notAfter + gracePeriod)) {
      const why = holdsLatestKey ? 'the grace period is over' : "its key is not an enrolled machine's latest";
      throw refusal('certificate_expired', 'the client certificate has lapsed; enrol again', {
        cause: `${leaf.serial}: ${why}`,
      });
    }

    const caller = { id, principal: `${lapsed ? 'lapsed-' : ''}certificate:${leaf.serial}`, lineageFor: () => lineage };
    // A machine that was forgotten and enrolled anew has the same lineage, but not its earlier certificates.
    if (!record || !machine || !(holdsLatestKey || (entry?.issuedAt ?? leaf.notBefore) >= machine.enrolledAt)) {
      if (ids.some((pattern) => pattern.match(id))) return { ...caller, attributes: {} };
      throw refusal('not_enrolled', 'only an enrolled machine or a listed ID may renew by certificate', { cause: id });
    }
    return {
      ...caller,
      attributes: machine.attributes,
      async admit({ keyHash }) {
        const renewed = { ...machine, seenAt: clock(), keys: [...new Set([keyHash, key])] };
        // If another request of this machine came between, its keys stand. But the machine may have been forgotten.
        const stored = await fromStore(
          async () => (await machines.put(lineage, renewed, record.version)) ?? machines.get(lineage),
        );
        if (stored?.value.enrolledAt !== machine.enrolledAt)
          throw refusal('not_enrolled', 'the enrolment has ended', { cause: id });
        if (lapsed) {
          log.warn({ id, serial: leaf.serial, notAfter: formatTime(leaf.notAfter) }, 'renewing in the grace period');
        }
      },
    };
  }

  return {
    type: 'client-certificate',
    async verify(credentials) {
      const [der, ...rest] = credentials.certificates();
      if (!der) return undefined;
      let presented: Presented;
      try {
        presented = read(der, rest);
      } catch (cause) {
        throw refusal('certificate_invalid', 'the client certificate is not valid here', { cause });
      }
      return fromStore(() => callerOf(presented));
    },
  };
}
