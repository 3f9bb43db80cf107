import type { AuthorityView } from '../../ca/authority.js';
import type { CaContext } from '../../ca/context.js';
import type { Issuer } from '../../ca/issuers/issuer.js';
import type { AuthorityRecord } from '../../ca/record.js';
import type { Crl } from '../../pki/crl.js';
import { explain } from '../../runtime/errors.js';
import { formatTime } from '../../runtime/time.js';
import { alarmsOf } from './alarms.js';
import { coverageOf, describeGap } from './coverage.js';
import type { EarlierLeaves } from './earlier-leaves.js';
import type { IssuerStore } from './issuer-store.js';
import { assemble, type PublishedCrl } from './published.js';
import type { Revoked } from './revoked.js';
import { hasCrls, storedCrls } from './stored.js';
import type { Supplied } from './supplied.js';
import { updateCrls } from './update.js';

export interface CrlSources {
  supplied(): Promise<Supplied>;
  /** Absent unless we sign CRLs of our own. */
  revoked?(): Promise<Revoked>;
  /** Absent if delegated issuers are only in memory. */
  readonly issuers?: IssuerStore;
  earlierLeaves(record: AuthorityRecord, issuer: Issuer): Promise<EarlierLeaves>;
}

export interface CrlSet {
  /** Either every CA on the chain in use has a CRL here, or this is empty. */
  readonly crls: readonly PublishedCrl[];
  readonly pem: string;
  /** False while there never were any, and none are on their way. */
  readonly enabled: boolean;
}

export interface CrlPublisher {
  /** The same object until it changes. Undefined until a refresh has reached the store. */
  current(): CrlSet | undefined;
  /** As PEM. It is empty if the CRLs have been withdrawn, and undefined if there never were any or it is not known. */
  text(): string | undefined;
  /** Takes in the operator's CRLs and renews our own. Throws what is wrong, after doing all that it can. */
  refresh(view: AuthorityView): Promise<void>;
}

/** Refuses a start. Envoy, once it has any CRL, refuses a chain in which some CA has none. */
export class CoverageGap extends Error {}

/** An offline root may sign its CRLs ahead of time, and peers refuse one that is not valid yet. */
export function inForce(crls: readonly Crl[], { clock, timing }: CaContext): Crl[] {
  return crls.filter(({ thisUpdate }) => thisUpdate <= clock() + timing().clockSkew);
}

export async function crlPublisher(context: CaContext, sources: CrlSources): Promise<CrlPublisher> {
  const { store, clock } = context;
  const [coverage, alarms] = [coverageOf(context), alarmsOf(clock)];
  let enabled = await hasCrls(store);
  let current: CrlSet | undefined;
  let earlierLeaves: EarlierLeaves | undefined;
  let started = false;

  function publish(crls: readonly PublishedCrl[]): void {
    const pem = crls.map(({ crl }) => crl.pem).join('');
    const same = current?.pem === pem && current.enabled === enabled;
    if (!same || crls.some(({ retiring }, index) => retiring !== current?.crls[index]?.retiring))
      current = { crls, pem, enabled };
  }

  /** A CRL that does not say which key signed it may be the one that is needed. */
  function heldBackUntil(crls: readonly PublishedCrl[]): number {
    const keyIds = crls.flatMap(({ keyId }) => keyId ?? []);
    if (started || keyIds.length < crls.length) return 0;
    return earlierLeaves?.(new Set(keyIds)) ?? 0;
  }

  /** Gives what is wrong. */
  async function update(record: AuthorityRecord, issuer: Issuer, supplied: readonly Crl[]): Promise<string[]> {
    if (issuer.delegated && !sources.issuers) {
      publish([]);
      throw new CoverageGap('the delegated issuer was made before there were CRLs, and has none; restart the server');
    }
    earlierLeaves ??= await sources.earlierLeaves(record, issuer);
    const { covered, signers } = await coverage(record, issuer);
    // Before the revocations: a replica that has read older ones then loses the compare-and-swap.
    const [stored, issuers = []] = [await storedCrls(store).list(), await sources.issuers?.list()];
    const revoked = await sources.revoked?.();
    const { crls, lacking, failures } = await updateCrls(context, {
      covered,
      signers,
      stored,
      issuers,
      supplied,
      revoked: revoked?.certificates,
      delegated: issuer.delegated ? issuer.path[0]?.caId : undefined,
      horizon: record.horizon,
    });

    const gap = lacking.find(({ inUse }) => inUse);
    if (gap) {
      publish([]);
      throw failures[0] ?? new CoverageGap(describeGap(gap));
    }
    enabled = true;
    const all = assemble(crls, covered, supplied, current?.crls ?? []);
    const until = heldBackUntil(all);
    started = until <= clock();
    publish(started ? all : []);
    if (!started) {
      return [
        `CRLs are held back until ${formatTime(until)}, when the last leaf expires of an earlier issuer that has no CRL; peers would refuse those leaves`,
      ];
    }
    const coming = lacking.map((item) => `before the move to it, ${describeGap(item)}`);
    return [...failures.map(explain), ...coming, ...(await alarms(all, revoked))];
  }

  return {
    current: () => current,
    text: () => (current?.enabled ? current.pem : undefined),
    async refresh({ record, issuer }) {
      const { crls, unusable, skipped } = await sources.supplied();
      const wrong = [unusable, skipped].flatMap((error) => (error ? explain(error) : []));
      if (unusable && !current) throw new CoverageGap(wrong[0]);
      if (crls.length === 0 && !sources.revoked) publish([]);
      else if (issuer) wrong.push(...(await update(record, issuer, inForce(crls, context)).catch(beside(wrong))));
      if (wrong.length > 0) throw new Error(wrong.join('; also, '));
    },
  };
}

/** A file that cannot be used is the likely cause of a gap, and must not be hidden by it. */
function beside(wrong: readonly string[]): (error: unknown) => never {
  return (error) => {
    throw error instanceof CoverageGap ? new CoverageGap([...wrong, error.message].join('; also, ')) : error;
  };
}
