import { z } from 'zod';
import { readCertificates } from '../../pki/certificate.js';
import { UsageError } from '../../runtime/errors.js';
import { formatDuration, formatTime, MINUTE } from '../../runtime/time.js';
import { type AuthorityRecord, type Generation, generationsOf } from '../record.js';
import type { Timing } from '../transitions.js';
import type { SharedRoot } from './settings.js';

// CAs that share a root have a store each, so each knows only its own leaves. A report says what those are like, and
// with every peer's report a CA can keep the invariant of transitions.ts for the leaves of the whole mesh.

/** A report says nothing of a step that its CA took later, so it is good only for a moment. */
const MAX_AGE = 10 * MINUTE;

const caIds = z.array(z.string());
export const peerReport = z.object({
  format: z.literal(1),
  name: z.string(),
  takenAt: z.iso.datetime(),
  /** The roots that came with every one of its unexpired leaves, and that it still hands out. */
  trusted: caIds,
  /** The roots that it signs under, or that an unexpired leaf of its may chain to. */
  inUse: caIds,
  /** The roots in its trust bundle. */
  published: caIds,
  /** When its phase has lasted long enough. */
  waitUntil: z.iso.datetime(),
});
export type PeerReport = z.output<typeof peerReport>;

type Root = Generation['roots'][number];

const rootsIn = (record: AuthorityRecord): Root[] => generationsOf(record).flatMap(({ roots }) => roots);
const among = (ids: readonly string[]) => (root: Root) => ids.includes(root.caId);
const named = ({ pem }: Root): string => `root "${readCertificates(pem)[0].name}"`;

/** `undelivered` says that a remote cluster of this CA still lacks the coming root. */
export function reportOf(name: string, record: AuthorityRecord, now: number, undelivered = false): PeerReport {
  const { phase, current, other, waitUntil } = record;
  const waiting = now < waitUntil;
  // An import may have put the end of the wait off, since the coming roots were given their `trustedFrom`.
  const spread = phase === 'publishing' && (waiting || undelivered) ? [current] : generationsOf(record);
  return {
    format: 1,
    name,
    takenAt: formatTime(now),
    trusted: spread.flatMap(({ roots }) => roots.filter((root) => root.trustedFrom <= now).map(({ caId }) => caId)),
    inUse: [...current.anchors, ...(other && phase === 'retiring' && waiting ? other.anchors : [])],
    published: rootsIn(record).map(({ caId }) => caId),
    waitUntil: formatTime(waitUntil),
  };
}

/** Reads reports, one to a line. */
export function readReports(text: string): PeerReport[] {
  return text.split('\n').flatMap((line, index) => {
    if (line.trim() === '') return [];
    try {
      return peerReport.parse(JSON.parse(line.trim()));
    } catch {
      throw new UsageError(
        `line ${index + 1} of the peers' reports is not what \`castellan rotate report\` prints; save its output as UTF-8, with nothing added`,
      );
    }
  });
}

/** Why the step from `before` to `after` could fail a handshake with a peer's workloads. Empty if it cannot. */
export function objectionsTo(
  { before, after }: { readonly before: AuthorityRecord; readonly after: AuthorityRecord },
  { peers }: SharedRoot,
  reports: readonly PeerReport[],
  { now, clockSkew }: Timing,
): string[] {
  const [had, kept] = [rootsIn(before), rootsIn(after)];
  const dropped = had.filter(({ caId }) => !kept.some((root) => root.caId === caId));
  const signedUnder = kept.filter((root) => among(after.current.anchors)(root) && !among(before.current.anchors)(root));

  function objectionOf(peer: string): string | undefined {
    const [report, another] = reports.filter(({ name }) => name === peer);
    if (!report) return `there is no report from ${peer}`;
    if (another) return `there are several reports from ${peer}`;
    const age = now - Date.parse(report.takenAt);
    if (age > MAX_AGE) return `the report from ${peer} is more than ${formatDuration(MAX_AGE)} old`;
    if (age < -clockSkew) return `the clock of ${peer} is ${formatDuration(-age)} ahead of ours`;

    if (!had.some(among(report.published))) return `${peer} has none of our roots`;
    const until = Date.parse(report.waitUntil) > now ? ` until ${report.waitUntil}` : '';
    const unknown = signedUnder.find((root) => !among(report.trusted)(root));
    if (unknown && !among(report.published)(unknown)) return `${peer} does not publish ${named(unknown)}`;
    if (unknown) return `${peer} has certificates that do not trust ${named(unknown)}${until}`;
    const needed = dropped.find(among(report.inUse));
    return needed && `${peer} has certificates under ${named(needed)}`;
  }
  return peers.flatMap((peer) => objectionOf(peer) ?? []);
}
