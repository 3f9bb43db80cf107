import { isDeepStrictEqual } from 'node:util';
import { NeedsOperator } from '../runtime/errors.js';
import { formatTime } from '../runtime/time.js';
import {
  type AuthorityEvent,
  type AuthorityRecord,
  anchorsOf,
  type Generation,
  generationsOf,
  shareAnchor,
} from './record.js';

// Every way in which the authority record changes, as pure functions. All but `emergency` keep this invariant:
//
//   at every instant, every unexpired leaf chains to the roots that came with every other unexpired leaf.
//
// Clients learn roots only when they renew, so "everyone has it" means "every leaf issued without it has expired".
// No leaf outlives the horizon of the record it was issued from, so the horizon says when that is, whatever stale or
// cut-off replicas go on doing.

export interface Timing {
  readonly now: number;
  /** The least time a phase lasts, for root files and ConfigMaps to spread. */
  readonly minWait: number;
  /** How far a peer's clock may be behind ours. */
  readonly clockSkew: number;
}

const MAX_HISTORY = 50;
export const MAX_FORMER_ROOTS = 8;

/** `horizon` covers whatever leaves were issued under these roots before we came. */
export function first(trustDomain: string, current: Generation, horizon: number, now: number): AuthorityRecord {
  return {
    trustDomain,
    epoch: 1,
    generations: 1,
    phase: 'stable',
    phaseEpoch: 1,
    current,
    waitUntil: 0,
    horizon,
    formerRoots: [],
    distrusted: [],
    unusedKeys: [],
    history: [{ at: now, event: 'created' }],
  };
}

/** When a phase that began now could end. */
export function endOfWait({ waitUntil, horizon }: AuthorityRecord, { now, minWait, clockSkew }: Timing): number {
  return Math.max(waitUntil, horizon + clockSkew, now + minWait);
}

/** stable → publishing: add the new roots to the trust bundle, and go on signing as before. */
export function start(record: AuthorityRecord, next: Generation, timing: Timing): AuthorityRecord {
  const waitUntil = endOfWait(record, timing);
  const other = admit(record, next, waitUntil);
  const generations = record.generations + 1;
  return change(record, 'started', timing, {
    phase: 'publishing',
    other,
    waitUntil,
    generations,
    abortedAt: undefined,
  });
}

/** publishing → retiring: sign under the new roots, and keep the old ones in the trust bundle. */
export function switchOver(record: AuthorityRecord, timing: Timing): AuthorityRecord {
  return change(record, 'switched', timing, retire(record, otherOf(record), timing));
}

/** retiring → stable: drop the old roots. */
export function finish(record: AuthorityRecord, timing: Timing): AuthorityRecord {
  const formerRoots = withFormerRoots(record, otherOf(record));
  return change(record, 'finished', timing, { phase: 'stable', other: undefined, formerRoots });
}

/** Nothing was signed under roots that are only being published, so those can go at once. Later, the roles swap. */
export function abort(record: AuthorityRecord, timing: Timing): AuthorityRecord {
  if (record.phase === 'stable' || record.abortedAt !== undefined) return record;
  const undo: Partial<AuthorityRecord> =
    record.phase === 'publishing'
      ? { phase: 'stable', other: undefined, waitUntil: 0 }
      : retire(record, otherOf(record), timing);
  return change(record, 'aborted', timing, { ...undo, abortedAt: timing.now });
}

/** Trusts `next` alone, at once. It breaks the invariant on purpose: the old key is in other hands, or has expired. */
export function emergency(record: AuthorityRecord, next: Generation, timing: Timing): AuthorityRecord {
  const dropped = generationsOf(record).flatMap(({ anchors }) => anchors.filter((id) => !next.anchors.includes(id)));
  const distrusted = [...new Set([...record.distrusted, ...dropped])];
  const { roots, ...admitted } = admit({ ...record, distrusted }, next, 0);
  const current = { ...admitted, roots: roots.map((root) => ({ ...root, trustedFrom: 0 })), bridges: [] };
  // No leaf is under a root that is new here, so no later rotation need wait for those that are out.
  const isNew = !generationsOf(record).some((known) => shareAnchor(known, next));
  return change(record, 'emergency', timing, {
    horizon: isNew ? Math.min(record.horizon, timing.now) : record.horizon,
    phase: 'stable',
    generations: record.generations + 1,
    current,
    other: undefined,
    waitUntil: 0,
    abortedAt: undefined,
    formerRoots: [],
    distrusted,
  });
}

/**
 * Takes in changed material, such as a new intermediate or a root added to a file, as far as that cuts nobody off.
 * Otherwise it throws, and the change is held back.
 */
export function offer(record: AuthorityRecord, offered: Generation, timing: Timing): AuthorityRecord {
  const everyoneHasRenewed = record.horizon + timing.clockSkew;
  const role =
    record.other && !shareAnchor(offered, record.current) && shareAnchor(offered, record.other) ? 'other' : 'current';
  const before = role === 'other' ? otherOf(record) : record.current;
  const keepsAnchors = before.anchors.every((anchor) => offered.anchors.includes(anchor));
  const next = { ...admit(record, offered, everyoneHasRenewed), bridges: keepsAnchors ? before.bridges : [] };
  if (isDeepStrictEqual(next, before)) return record;
  if (keepsAnchors) {
    const amended = change(record, 'amended', timing, { [role]: next });
    // A root's own key is never unused while that root stays, even if files now supply the signer.
    return before.mode === 'self-signed' ? { ...amended, unusedKeys: record.unusedKeys } : amended;
  }

  const names = anchorsOf(next).map(({ name }) => `"${name}"`);
  if (record.phase !== 'stable') {
    throw new NeedsOperator(`a move to root ${names} must wait until the rotation under way has finished`);
  }
  const trustedFrom = Math.min(
    ...next.roots.filter(({ caId }) => next.anchors.includes(caId)).map((root) => root.trustedFrom),
  );
  if (trustedFrom > timing.now) {
    throw new NeedsOperator(`certificates that do not trust root ${names} are valid until ${formatTime(trustedFrom)}`);
  }
  const generations = record.generations + 1;
  return timing.now >= everyoneHasRenewed
    ? change(record, 'amended', timing, { current: next, generations, formerRoots: withFormerRoots(record, before) })
    : change(record, 'switched', timing, { ...retire(record, next, timing), generations, abortedAt: undefined });
}

/** A copy taken at `takenAt`, as it would be if leaves of the longest lifetime had been issued until this moment. */
export function withLongestWaits(
  copy: AuthorityRecord,
  takenAt: number,
  maxTtl: number,
  timing: Timing,
): AuthorityRecord {
  const record = { ...copy, horizon: Math.max(copy.horizon, timing.now + maxTtl) };
  const end = endOfWait(record, timing);
  // A root that was still spreading may have been withdrawn since, so its wait starts again as well.
  const respread = (generation: Generation): Generation => ({
    ...generation,
    roots: generation.roots.map((root) => (root.trustedFrom > takenAt ? { ...root, trustedFrom: end } : root)),
  });
  return {
    ...record,
    current: respread(record.current),
    other: record.other && respread(record.other),
    waitUntil: record.phase === 'stable' ? record.waitUntil : end,
  };
}

/**
 * Goes on from an old copy of the record, on an operator's order. The epoch passes `lastEpoch`, since federated peers
 * refuse a bundle whose sequence number has gone back.
 */
export function resume(record: AuthorityRecord, lastEpoch: number, timing: Timing): AuthorityRecord {
  const next = change(record, 'amended', timing, {});
  return next.epoch > lastEpoch ? next : resume(next, lastEpoch, timing);
}

/** `next` as it enters `record`: without distrusted roots, and with roots that are new trusted from `time`. */
function admit(record: AuthorityRecord, next: Generation, time: number): Generation {
  const allowed = (caId: string): boolean => !record.distrusted.includes(caId);
  const anchors = next.anchors.filter(allowed);
  if (anchors.length === 0)
    throw new NeedsOperator('its root was dropped in an emergency rotation, and stays distrusted');
  const known = generationsOf(record).flatMap(({ roots }) => roots);
  const roots = next.roots
    .filter(({ caId }) => allowed(caId))
    .map((root) => ({ ...root, trustedFrom: known.find(({ caId }) => caId === root.caId)?.trustedFrom ?? time }));
  return { ...next, roots, anchors };
}

function retire(record: AuthorityRecord, successor: Generation, timing: Timing): Partial<AuthorityRecord> {
  return { phase: 'retiring', current: successor, other: record.current, waitUntil: endOfWait(record, timing) };
}

function withFormerRoots(record: AuthorityRecord, retired: Generation): string[] {
  return [...new Set([...anchorsOf(retired).map(({ pem }) => pem), ...record.formerRoots])].slice(0, MAX_FORMER_ROOTS);
}

function otherOf({ other }: AuthorityRecord): Generation {
  if (!other) throw new Error('no rotation is under way');
  return other;
}

function change(
  record: AuthorityRecord,
  event: AuthorityEvent,
  { now }: Timing,
  fields: Partial<AuthorityRecord>,
): AuthorityRecord {
  const next = { ...record, ...fields };
  const [before = [], after = []] = [record, next].map((state) =>
    generationsOf(state).flatMap(({ held }) => held?.key ?? []),
  );
  const unusedKeys = [...record.unusedKeys, ...before].filter(
    (key) => !after.some((kept) => isDeepStrictEqual(kept, key)),
  );
  return {
    ...next,
    unusedKeys,
    epoch: record.epoch + 1,
    phaseEpoch: fields.phase ? record.epoch + 1 : record.phaseEpoch,
    history: [...record.history, { at: now, event }].slice(-MAX_HISTORY),
  };
}
