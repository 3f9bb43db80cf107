import type { Certificate } from '../../pki/certificate.js';
import { type Crl, type CrlEntry, readCrls } from '../../pki/crl.js';
import { keyIdOf } from '../../pki/leaf.js';
import { inSlices } from '../../runtime/slices.js';
import { maySignCrls } from './coverage.js';
import { entriesOf } from './entries.js';
import type { RevokedCertificate } from './revoked.js';
import type { StoredCrl } from './stored.js';
import { newestFirst } from './supplied.js';

// What one CA's CRL should be.

/** The newest that `ca` signed. One that speaks for all its certificates comes before one that speaks for some. */
export function suppliedFor(ca: Certificate, supplied: readonly Crl[]): Crl | undefined {
  const signed = supplied.filter((crl) => crl.isIssuedBy(ca)).sort(newestFirst);
  return signed.find(({ scope }) => scope === '') ?? signed[0];
}

/** The CRL to relay for a CA that we do not sign for. An older one never replaces a newer. */
export function relayedCrl(ca: Certificate, supplied: readonly Crl[], stored?: StoredCrl): StoredCrl | undefined {
  if (!maySignCrls(ca)) return undefined;
  const given = suppliedFor(ca, supplied);
  if (stored && !stored.own && stored.pem === given?.pem) return stored;
  // An earlier release stored CRLs that are now refused.
  const kept = stored && !stored.own && !readCrls(stored.pem)[0].flaw ? stored : undefined;
  return !given || (kept && kept.thisUpdate > given.thisUpdate) ? kept : asStored(ca.name, given);
}

export function asStored(subject: string, { pem, thisUpdate, nextUpdate }: Crl): StoredCrl {
  return { subject, pem, thisUpdate, nextUpdate };
}

/** A verifier reads only one CRL of a CA, so ours also names what the operator's CRL for that CA does. */
export async function entriesFor(
  ca: Certificate,
  revoked: readonly RevokedCertificate[],
  supplied: readonly Crl[],
): Promise<CrlEntry[]> {
  const keyId = keyIdOf(ca).toString('hex');
  const ours = revoked.filter(({ issuerKeyId }) => issuerKeyId === keyId);
  const given = suppliedFor(ca, supplied);
  const theirs = given ? await entriesOf(given) : [];
  const bySerial = new Map<string, CrlEntry>();
  for await (const entry of inSlices([...ours, ...theirs])) bySerial.set(entry.serial, entry);
  return [...bySerial.values()];
}
