import { createHash } from 'node:crypto';
import { z } from 'zod';
import type { AuthorityView } from '../authority/authority.js';
import type { Estate } from '../authority/estate.js';
import { DAY, formatTime, MINUTE } from '../common/time.js';
import type { KeyCertBundle } from '../pki/bundle.js';
import { type Crl, type CrlFields, createCrl } from '../pki/crl.js';
import { CRL_SIGN } from '../pki/extensions.js';
import { keyIdOf } from '../pki/leaf.js';
import { recordsOf, type Versioned } from '../store/records.js';
import { type Covered, coverageOf } from './coverage.js';

/** The latest list of one CA, named by its `caId`. It is kept for as long as a leaf under that CA may be valid. */
const storedCrl = z.strictObject({
  subject: z.string(),
  pem: z.string(),
  thisUpdate: z.number(),
  nextUpdate: z.number().optional(),
  /** For a list of our own: a digest of its serials, and its CRL number. */
  own: z.strictObject({ serials: z.string(), number: z.number() }).optional(),
  /** Set once the CA is no longer on any chain of ours. */
  dropAt: z.number().optional(),
});

export type StoredCrl = z.output<typeof storedCrl>;

/** About 400 KiB of PEM. A ConfigMap holds 1 MiB, and two CAs sign during a rotation. */
export const MAX_ENTRIES = 7500;

export interface Revoked {
  readonly serial: string;
  readonly at: number;
  readonly issuerKeyId: string;
}

export interface CrlSources {
  relayed(): Promise<Crl[]>;
  /** Every unexpired certificate that is revoked. Absent unless we sign lists of our own. */
  revoked?(): Promise<readonly Revoked[]>;
}

export interface CrlPublisher {
  /** What to hand out. Either every CA on the chain in use has a list in it, or it is empty. */
  lists(): readonly StoredCrl[];
  /** The same as PEM. It is undefined if no list was ever handed out, and empty if they have been withdrawn. */
  text(): string | undefined;
  /** Takes in the operator's lists and renews our own. Throws what is wrong, after doing all that it can. */
  refresh(view: AuthorityView): Promise<void>;
}

/** Envoy, once it has any list, refuses a chain in which some CA has none. A partial set would stop the mesh. */
export class CoverageGap extends Error {}

export async function crlPublisher(estate: Estate, sources: CrlSources): Promise<CrlPublisher> {
  const { clock, maxTtl } = estate;
  const records = recordsOf(estate.store, 'crl', storedCrl);
  const coverage = coverageOf(estate);
  // Renewed at half life, a list outlives every leaf, even if its key is gone a moment later.
  const ttl = Math.max(4 * maxTtl, 2 * DAY);
  let published: readonly StoredCrl[] = [];
  let relayed: readonly Crl[] = [];
  let wasBlank = false;
  let everPublished = (await records.list()).length > 0;

  /** An offline root may sign its lists ahead of time, and peers refuse one that is not valid yet. */
  const inForce = (): Crl[] => relayed.filter(({ thisUpdate }) => thisUpdate <= clock() + estate.timing().clockSkew);

  async function signed(signer: KeyCertBundle, revoked: readonly Revoked[], stored?: StoredCrl): Promise<StoredCrl> {
    const keyId = keyIdOf(signer.certificate).toString('hex');
    const entries: CrlFields['revoked'] = revoked
      .filter(({ issuerKeyId }) => issuerKeyId === keyId)
      .slice(0, MAX_ENTRIES);
    const serials = createHash('sha256')
      .update(
        entries
          .map(({ serial }) => serial)
          .sort()
          .join(),
      )
      .digest('hex');
    const now = clock();
    const fresh = stored && stored.thisUpdate <= now && now < (stored.nextUpdate ?? 0) - ttl / 2;
    if (fresh && stored.own?.serials === serials) return stored;
    const number = Math.max(now, (stored?.own?.number ?? 0) + 1);
    // Backdated like a CA certificate, for peers whose clocks are behind.
    const dates = { thisUpdate: now - 10 * MINUTE, nextUpdate: now + ttl };
    const pem = await createCrl(signer, { number, ...dates, revoked: entries });
    return { subject: signer.certificate.name, pem, ...dates, own: { serials, number } };
  }

  /** The list that `covered` should have now. An older list never replaces a newer one. */
  async function latest(
    { ca, signer }: Covered,
    revoked?: readonly Revoked[],
    stored?: StoredCrl,
  ): Promise<StoredCrl | undefined> {
    if (revoked && signer && (ca.keyUsage ?? CRL_SIGN) & CRL_SIGN) return signed(signer, revoked, stored);
    const [given] = inForce()
      .filter((list) => list.isIssuedBy(ca))
      .sort((a, b) => b.thisUpdate - a.thisUpdate);
    const kept = stored?.own ? undefined : stored;
    if (!given || (kept && (kept.pem === given.pem || kept.thisUpdate > given.thisUpdate))) return kept;
    return { subject: ca.name, pem: given.pem, thisUpdate: given.thisUpdate, nextUpdate: given.nextUpdate };
  }

  async function retire(stored: Versioned<StoredCrl>, { record }: AuthorityView): Promise<StoredCrl[]> {
    const { dropAt = record.horizon + estate.timing().clockSkew } = stored.value;
    if (dropAt < clock()) {
      await records.delete(stored);
      return [];
    }
    if (stored.value.dropAt === undefined) await records.put(stored.name, { ...stored.value, dropAt }, stored.version);
    return [stored.value];
  }

  async function publish(view: AuthorityView): Promise<void> {
    if (!view.issuer) return;
    const covered = await coverage(view.record, view.issuer).catch((cause: unknown) => {
      published = [];
      throw new CoverageGap('revocation lists cannot be handed out', { cause });
    });
    const revoked = await sources.revoked?.();
    const stored = new Map((await records.list()).map((record) => [record.name, record]));
    const lists: StoredCrl[] = [];
    const lacking: Covered[] = [];
    for (const item of covered) {
      const before = stored.get(item.ca.caId);
      stored.delete(item.ca.caId);
      const list = await latest(item, revoked, before?.value);
      if (list && (list !== before?.value || list.dropAt !== undefined)) {
        await records.put(item.ca.caId, { ...list, dropAt: undefined }, before?.version);
      }
      if (list) lists.push(list);
      else lacking.push(item);
    }
    for (const record of stored.values()) lists.push(...(await retire(record, view)));
    // Only an upstream knows the intermediates of an RA's chain, so there every list that we are given goes out.
    if (view.issuer.path.length === 0)
      lists.push(
        ...inForce()
          .filter(({ pem }) => !lists.some((list) => list.pem === pem))
          .map(unmatched),
      );

    const gap = lacking.find(({ inUse }) => inUse);
    published = gap ? [] : lists;
    everPublished ||= !gap;
    if (gap) throw new CoverageGap(describeGap(gap, revoked !== undefined));
    if (lacking[0]) throw new Error(`before the move to it, ${describeGap(lacking[0], revoked !== undefined)}`);
    if (revoked && revoked.length > MAX_ENTRIES) {
      throw new Error(`more than ${MAX_ENTRIES} unexpired certificates are revoked, and a list names only so many`);
    }
    const expired = lists.find(({ nextUpdate = Infinity }) => nextUpdate < clock());
    if (expired) {
      throw new Error(
        `the revocation list of "${expired.subject}" expired at ${formatTime(expired.nextUpdate ?? 0)}; supply a new one`,
      );
    }
  }

  return {
    lists: () => published,
    text: () => (everPublished ? published.map(({ pem }) => pem).join('') : undefined),
    async refresh(view) {
      let unreadable: unknown;
      try {
        const lists = await sources.relayed();
        // A file is blank for a moment while it is rewritten, so that counts only when it is seen twice.
        if (lists.length > 0 || wasBlank) relayed = lists;
        wasBlank = lists.length === 0;
      } catch (error) {
        unreadable = error;
      }
      if (relayed.length === 0 && unreadable)
        throw new CoverageGap('revocation lists cannot be handed out', { cause: unreadable });
      if (relayed.length > 0 || sources.revoked) await publish(view);
      else published = [];
      if (unreadable) throw unreadable;
    },
  };
}

function unmatched({ pem, thisUpdate, nextUpdate }: Crl, index: number): StoredCrl {
  return { subject: `upstream CA ${index + 1}`, pem, thisUpdate, nextUpdate };
}

function describeGap({ ca, signer }: Covered, signing: boolean): string {
  const remedy =
    signing && signer
      ? 'its key usage lacks cRLSign, so rotate to a CA that has it'
      : `add its current list to ca-crl.pem or crl.file${signer ? ', or set crl.sign' : ''}`;
  return `"${ca.name}" needs a revocation list, since peers refuse a chain in which only some CAs have one; ${remedy}`;
}
