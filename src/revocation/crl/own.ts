import { createHash } from 'node:crypto';
import type { KeyCertBundle } from '../../pki/bundle.js';
import { type CrlEntry, createCrl } from '../../pki/crl.js';
import { inSlices, sortInSlices } from '../../runtime/slices.js';
import { DAY, MINUTE } from '../../runtime/time.js';
import type { StoredCrl } from './stored.js';

export interface OwnCrlOptions {
  readonly entries: readonly CrlEntry[];
  readonly stored?: StoredCrl;
  readonly now: number;
  readonly maxTtl: number;
}

/** The CRL that `signer` should have now: the stored one while that is right and fresh, or else a new one. */
export async function ownCrl(signer: KeyCertBundle, options: OwnCrlOptions): Promise<StoredCrl> {
  const { entries, stored, now, maxTtl } = options;
  // Renewed at half life, a CRL outlives every leaf, even if its key is gone a moment later.
  const ttl = Math.max(4 * maxTtl, 2 * DAY);
  const sorted = await sortInSlices(
    entries.map(({ serial }) => serial),
    (a, b) => Number(a > b) - Number(a < b),
  );
  const serials = createHash('sha256').update(sorted.join()).digest('hex');
  const fresh = stored && stored.thisUpdate <= now && now < (stored.nextUpdate ?? 0) - ttl / 2;
  if (fresh && stored.own?.serials === serials) return stored;

  const number = Math.max(now, (stored?.own?.number ?? 0) + 1);
  // Backdated like a CA certificate, for peers whose clocks are behind.
  const dates = { thisUpdate: now - 10 * MINUTE, nextUpdate: now + ttl };
  const pem = await createCrl(signer, { number, ...dates, revoked: inSlices(entries) });
  return { subject: signer.certificate.name, pem, ...dates, own: { serials, number } };
}
