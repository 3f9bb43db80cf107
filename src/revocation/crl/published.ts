import { type Crl, readCrls } from '../../pki/crl.js';
import { keyIdOf } from '../../pki/leaf.js';
import type { Covered } from './coverage.js';
import type { StoredCrl } from './stored.js';
import { newestFirst, seriesOf } from './supplied.js';

export interface PublishedCrl {
  readonly crl: Crl;
  readonly subject: string;
  /** Absent for a CA that is on no chain of ours. */
  readonly caId?: string;
  /** Its CA's key identifier in hex, where that is known. */
  readonly keyId?: string;
  /** Whether its CA has been replaced, so that nobody need renew it. */
  readonly retiring: boolean;
}

/**
 * The stored CRLs, and then the supplied ones of other CAs: a sibling cluster's, or an upstream's. A CRL that is in
 * `previous` is not parsed again.
 */
export function assemble(
  stored: ReadonlyMap<string, StoredCrl>,
  covered: readonly Covered[],
  supplied: readonly Crl[],
  previous: readonly PublishedCrl[],
): PublishedCrl[] {
  const ours = [...stored].map(([caId, { pem, subject, dropAt }]) => {
    const crl = previous.find((known) => known.crl.pem === pem)?.crl ?? readCrls(pem)[0];
    const ca = covered.find((item) => item.ca.caId === caId)?.ca;
    const keyId = ca ? keyIdOf(ca).toString('hex') : crl.authorityKeyId;
    return { crl, subject, caId, keyId, retiring: dropAt !== undefined, ca };
  });

  const series = new Set(ours.map(({ crl }) => seriesOf(crl)));
  const others: PublishedCrl[] = [];
  for (const crl of supplied.toSorted(newestFirst)) {
    const superseded = ours.some(
      ({ ca, crl: { scope } }) => ca && crl.isIssuedBy(ca) && [crl.scope, ''].includes(scope),
    );
    if (superseded || series.has(seriesOf(crl))) continue;
    series.add(seriesOf(crl));
    others.push({ crl, subject: crl.issuerName, keyId: crl.authorityKeyId, retiring: false });
  }
  return [...ours, ...others];
}
