import type { AuthorityView } from '../../ca/authority.js';
import type { CaContext } from '../../ca/context.js';
import type { Crl } from '../../pki/crl.js';
import { CRL_SIGN } from '../../pki/extensions.js';
import { formatTime } from '../../runtime/time.js';
import type { Versioned } from '../../store/records.js';
import { type Covered, coverageOf } from './coverage.js';
import { MAX_ENTRIES, ownList, type Revoked } from './own.js';
import { type StoredCrl, storedCrls } from './stored.js';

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

export async function crlPublisher(context: CaContext, sources: CrlSources): Promise<CrlPublisher> {
  const { clock, maxTtl } = context;
  const records = storedCrls(context.store);
  const coverage = coverageOf(context);
  let published: readonly StoredCrl[] = [];
  let relayed: readonly Crl[] = [];
  let wasBlank = false;
  let everPublished = (await records.list()).length > 0;

  /** An offline root may sign its lists ahead of time, and peers refuse one that is not valid yet. */
  const inForce = (): Crl[] => relayed.filter(({ thisUpdate }) => thisUpdate <= clock() + context.timing().clockSkew);

  /** The list that `covered` should have now. An older list never replaces a newer one. */
  async function latest(
    { ca, signer }: Covered,
    revoked?: readonly Revoked[],
    stored?: StoredCrl,
  ): Promise<StoredCrl | undefined> {
    if (revoked && signer && (ca.keyUsage ?? CRL_SIGN) & CRL_SIGN) {
      return ownList(signer, { revoked, stored, now: clock(), maxTtl });
    }
    const [given] = inForce()
      .filter((list) => list.isIssuedBy(ca))
      .sort((a, b) => b.thisUpdate - a.thisUpdate);
    const kept = stored?.own ? undefined : stored;
    if (!given || (kept && (kept.pem === given.pem || kept.thisUpdate > given.thisUpdate))) return kept;
    return { subject: ca.name, pem: given.pem, thisUpdate: given.thisUpdate, nextUpdate: given.nextUpdate };
  }

  async function retire(stored: Versioned<StoredCrl>, { record }: AuthorityView): Promise<StoredCrl[]> {
    const { dropAt = record.horizon + context.timing().clockSkew } = stored.value;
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
    if (view.issuer.path.length === 0) {
      const others = inForce().filter(({ pem }) => !lists.some((list) => list.pem === pem));
      lists.push(...others.map(unmatched));
    }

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
