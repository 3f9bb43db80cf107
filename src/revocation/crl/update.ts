import type { CaContext } from '../../ca/context.js';
import type { KeyCertBundle } from '../../pki/bundle.js';
import { readCertificates } from '../../pki/certificate.js';
import { type Crl, readCrls } from '../../pki/crl.js';
import type { Versioned } from '../../store/records.js';
import { type Coverage, type Covered, maySignCrls } from './coverage.js';
import type { OpenedIssuer } from './issuer-store.js';
import { asStored, entriesFor, relayedCrl } from './latest.js';
import { ownCrl } from './own.js';
import type { RevokedCertificate } from './revoked.js';
import { type StoredCrl, storedCrls, storedIssuers } from './stored.js';
import { newestFirst, seriesOf } from './supplied.js';

export interface Inputs extends Coverage {
  readonly stored: readonly Versioned<StoredCrl>[];
  readonly issuers: readonly OpenedIssuer[];
  readonly supplied: readonly Crl[];
  /** Absent unless we sign CRLs of our own. */
  readonly revoked?: readonly RevokedCertificate[];
  /** The `caId` of the delegated issuer in use, if there is one. */
  readonly delegated?: string;
  /** No leaf that is out now outlives this. */
  readonly horizon: number;
}

export interface Updated {
  /** By `caId`, those of the chain in use first. */
  readonly crls: ReadonlyMap<string, StoredCrl>;
  readonly lacking: readonly Covered[];
  /** CRLs that could not be signed or stored. The last good one stays in the place of each. */
  readonly failures: readonly Error[];
}

/** Brings the stored CRL of each CA up to date, and deletes those that no leaf needs any more. */
export async function updateCrls({ store, clock, maxTtl, timing }: CaContext, inputs: Inputs): Promise<Updated> {
  const { covered, signers, supplied, revoked, horizon } = inputs;
  const [records, issuerRecords] = [storedCrls(store), storedIssuers(store)];
  const { clockSkew } = timing();
  const crls = new Map<string, StoredCrl>();
  const failures: Error[] = [];

  async function signed(signer: KeyCertBundle, stored?: StoredCrl): Promise<StoredCrl | undefined> {
    const { certificate } = signer;
    if (!maySignCrls(certificate)) return undefined;
    const entries = await entriesFor(certificate, revoked ?? [], supplied);
    return ownCrl(signer, { entries, stored, now: clock(), maxTtl }).catch((cause: unknown) => {
      failures.push(new Error(`cannot sign the CRL of "${certificate.name}"`, { cause }));
      return stored;
    });
  }

  /** If another replica has written first, its CRL is the one that goes out. */
  async function save(caId: string, crl: StoredCrl, before?: Versioned<StoredCrl>): Promise<void> {
    const same = crl.pem === before?.value.pem && crl.dropAt === before.value.dropAt;
    const saved = same ? before : ((await records.put(caId, crl, before?.version)) ?? (await records.get(caId)));
    crls.set(caId, saved?.value ?? crl);
  }

  const delegated = new Map<string, StoredCrl>();
  for (const record of inputs.issuers) {
    const { name, value, version, bundle } = record;
    if (value.notAfter + clockSkew < clock()) {
      await issuerRecords.delete(record);
      continue;
    }
    const [certificate] = bundle?.path ?? readCertificates(value.chain);
    const crl = bundle ? await signed(bundle, value.crl) : value.crl;
    // A CRL that nobody renews has outlived all its issuer's leaves by the time that it expires.
    if (!crl || (!bundle && (crl.nextUpdate ?? 0) < clock())) continue;
    const saved =
      crl === value.crl
        ? record
        : ((await issuerRecords.put(name, { ...value, crl }, version)) ?? (await issuerRecords.get(name)));
    delegated.set(certificate.caId, saved?.value.crl ?? crl);
  }

  const stored = new Map(inputs.stored.map((record) => [record.name, record]));
  for (const { ca, signer } of covered.filter(({ ca }) => !delegated.has(ca.caId))) {
    const before = stored.get(ca.caId);
    stored.delete(ca.caId);
    const ours = signer && (revoked || ca.caId === inputs.delegated);
    const crl = ours ? await signed(signer, before?.value) : relayedCrl(ca, supplied, before?.value);
    if (crl) await save(ca.caId, { ...crl, dropAt: undefined }, before);
  }

  // What is left is of CAs that have been replaced.
  for (const before of stored.values()) {
    const { name: caId, value } = before;
    const { dropAt = horizon + clockSkew } = value;
    if (dropAt < clock()) {
      await records.delete(before);
      continue;
    }
    const signer = revoked && signers.get(caId);
    const crl = signer ? await signed(signer, value) : newerThan(value, supplied);
    await save(caId, { ...(crl ?? value), dropAt }, before);
  }

  const all = new Map([...delegated, ...crls]);
  return { crls: all, lacking: covered.filter(({ ca }) => !all.has(ca.caId)), failures };
}

/** A replaced CA's certificate is no longer at hand, so its CRLs are known by their authority key identifier. */
function newerThan(stored: StoredCrl, supplied: readonly Crl[]): StoredCrl | undefined {
  const newer = supplied.filter(({ thisUpdate, authorityKeyId }) => authorityKeyId && thisUpdate > stored.thisUpdate);
  if (newer.length === 0) return undefined;
  const series = seriesOf(readCrls(stored.pem)[0]);
  const [newest] = newer.filter((crl) => seriesOf(crl) === series).sort(newestFirst);
  return newest && asStored(stored.subject, newest);
}
