import { inSlices } from '../../runtime/slices.js';
import { type Clock, formatTime, SECOND } from '../../runtime/time.js';
import { entriesOf } from './entries.js';
import type { PublishedCrl } from './published.js';
import { MAX_ENTRIES, type Revoked } from './revoked.js';

/** Long enough for another replica, which may have a key that this one lacks, to sign. */
const GRACE = 15 * SECOND;

/** Gives what an operator must know about CRLs that are going out all the same. */
export function alarmsOf(clock: Clock): (published: readonly PublishedCrl[], revoked?: Revoked) => Promise<string[]> {
  let missingSince: number | undefined;

  return async (published, { certificates, omitted } = { certificates: [], omitted: 0 }) => {
    const now = clock();
    const signers = new Set(certificates.map(({ issuerKeyId }) => issuerKeyId));
    const relevant = published.filter(({ keyId }) => !keyId || signers.has(keyId));
    const named = new Set<string>();
    for (const { crl } of signers.size > 0 ? relevant : [])
      for await (const { serial } of inSlices(await entriesOf(crl))) named.add(serial);
    const missing = certificates.filter(({ serial, notAfter }) => notAfter > now && !named.has(serial));
    missingSince = missing.length > 0 ? (missingSince ?? now) : undefined;

    const alarms = published
      .filter(({ crl: { nextUpdate = Infinity } }) => nextUpdate < now)
      .map(
        ({ subject, crl }) => `the CRL of "${subject}" expired at ${formatTime(crl.nextUpdate ?? 0)}; supply a new one`,
      );
    if (omitted > 0) {
      alarms.push(
        `the CRLs are full at ${MAX_ENTRIES} entries, so peers accept ${omitted} revoked certificates, among the first to expire; undo revocations that no longer matter, or cut them all off with \`castellan rotate emergency\``,
      );
    }
    if (missingSince !== undefined && now - missingSince >= GRACE) {
      const until = formatTime(Math.max(...missing.map(({ notAfter }) => notAfter)));
      alarms.push(
        `${missing.length} revoked certificates, such as ${missing[0]?.serial}, are in no CRL, so peers accept them until ${until}: no replica has their issuer's key; supply a CRL from that CA, or bring back its key or the crl.issuerSecret that sealed it`,
      );
    }
    return alarms;
  };
}
