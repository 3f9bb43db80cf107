import type { CaContext } from '../ca/context.js';
import { requireRecord } from '../ca/continuity/creation.js';
import { isSilent, type Moment, unreportedUntil, withSilences } from '../ca/holders/merge.js';
import {
  combinedBy,
  HOLDERS_NAME,
  type HoldersRecord,
  type Holding,
  holdersRecords,
  holdingsOf,
  NO_HOLDERS,
} from '../ca/holders/record.js';
import type { AuthorityRecord } from '../ca/record.js';
import { MAX_HOLDERS } from '../ca/rotation/report.js';
import { explain } from '../runtime/errors.js';
import { mapInSlices, sortInSlices } from '../runtime/slices.js';
import { formatTime } from '../runtime/time.js';
import type { CertificateQuery } from './certificates.js';
import type { Using } from './context.js';

// Who holds a certificate, where there is no ledger to ask. Every answer comes with what it does not cover.

export interface HeldRoot {
  readonly subject: string;
  readonly sha256: string;
  /** `former` is a root that the CA no longer has. */
  readonly role: 'signing' | 'coming' | 'outgoing' | 'former';
}

/** The unexpired certificates of one identity under one root. */
export interface ReportedHolder {
  readonly id: string;
  readonly root: HeldRoot;
  /** When the newest was issued. */
  readonly issuedAt: string;
  /** When the last expires. */
  readonly notAfter: string;
}

export interface HolderOverview {
  /** The last to expire first. */
  readonly holders: readonly { readonly id: string; readonly notAfter: string }[];
  readonly identitiesByRoot: readonly (HeldRoot & { readonly identities: number })[];
  readonly notCovered: readonly string[];
}

type Context = Using<'store' | 'clock'>;

const NEVER_COVERED =
  "this store keeps no ledger, so this is the replicas' summary of unexpired certificates. It has no serials or counts, and nothing that istiod or Castellan 0.1.0 issued";

/** The last to be issued first. `more` says that the limit left some out. */
export async function listHolders(context: CaContext, { id, limit }: CertificateQuery) {
  const record = await requireRecord(context);
  const { holdings, notCovered } = await readHoldings(context, record);
  const found = await combinedBy(byIdAndRoot, id ? holdings.filter((holding) => holding.id === id) : holdings);
  const newest = (await sortInSlices(found, (a, b) => b.issuedAt - a.issuedAt)).slice(0, limit);
  const holders = await mapInSlices(
    newest,
    ({ id, root, issuedAt, notAfter }): ReportedHolder => ({
      id,
      root: describeRoot(root, record),
      issuedAt: formatTime(issuedAt),
      notAfter: formatTime(notAfter),
    }),
  );
  return { holders, more: found.length > limit, notCovered };
}

/** `holders` are some of those from before `beforeEpoch`. A summary that cannot be read must not stop a rotation. */
export async function holderOverview(
  context: Context,
  record: AuthorityRecord,
  beforeEpoch: number,
): Promise<HolderOverview> {
  const { holdings, notCovered } = await readHoldings(context, record).catch((error: unknown) => ({
    holdings: [] as Holding[],
    notCovered: [`no holder is known: ${explain(error)}`],
  }));
  const earlier = holdings.filter(({ epoch }) => epoch < beforeEpoch);
  const holders = (await combinedBy(({ id }) => id, earlier))
    .sort((a, b) => b.notAfter - a.notAfter)
    .slice(0, MAX_HOLDERS)
    .map(({ id, notAfter }) => ({ id, notAfter: formatTime(notAfter) }));
  const identities = await combinedBy(byIdAndRoot, holdings);
  const identitiesByRoot = (await combinedBy(({ root }) => root.caId, identities)).map(({ root }) => ({
    ...describeRoot(root, record),
    identities: identities.filter((holding) => holding.root.caId === root.caId).length,
  }));
  return { holders, identitiesByRoot, notCovered };
}

const byIdAndRoot = ({ id, root }: Holding): string => `${root.caId} ${id}`;

async function readHoldings({ store, clock }: Context, { horizon }: AuthorityRecord) {
  const stored = (await holdersRecords(store).get(HOLDERS_NAME))?.value ?? NO_HOLDERS;
  const moment = { now: clock(), horizon };
  const holdings = holdingsOf(stored).filter(({ notAfter }) => notAfter > moment.now);
  return { holdings, notCovered: [NEVER_COVERED, ...gapsIn(withSilences(stored, moment), moment)] };
}

function gapsIn(record: HoldersRecord, { now, horizon }: Moment): string[] {
  const reporters = Object.values(record.reporters);
  const reportedAt = Math.min(...reporters.filter((each) => !isSilent(each)).map((each) => each.reportedAt));
  const gaps: [what: string, until: number][] = [
    ...reporters.map(({ host, reportedAt, missingUntil = 0 }): [string, number] => [
      `whatever ${host} issued after ${formatTime(reportedAt)}, when it last reported`,
      missingUntil,
    ]),
    [
      'certificates that no replica reported, as from before an upgrade, a takeover or a restore',
      unreportedUntil(record, horizon),
    ],
    ['certificates that the summary had no room for (the postgres store keeps a ledger)', record.omittedUntil],
  ];
  return [
    ...(Number.isFinite(reportedAt)
      ? [`certificates issued after ${formatTime(reportedAt)} may not be in it yet`]
      : []),
    ...gaps.filter(([, until]) => until > now).map(([what, until]) => `until ${formatTime(until)} it may lack ${what}`),
  ];
}

function describeRoot(
  { caId, subject, sha256 }: Holding['root'],
  { phase, current, other }: AuthorityRecord,
): HeldRoot {
  if (current.anchors.includes(caId)) return { subject, sha256, role: 'signing' };
  if (!other?.anchors.includes(caId)) return { subject, sha256, role: 'former' };
  return { subject, sha256, role: phase === 'publishing' ? 'coming' : 'outgoing' };
}
