import { isDeepStrictEqual } from 'node:util';
import { joinTokens, stateOf } from '../../enrolment/join-tokens.js';
import type { Certificate } from '../../pki/certificate.js';
import { explain, NeedsOperator } from '../../runtime/errors.js';
import { recordsWhere } from '../../store/sweep.js';
import { chainOf } from '../chain.js';
import type { CaContext } from '../context.js';
import { requireSoundClock } from '../continuity/clock.js';
import { refuseOldRecord, requireRecord } from '../continuity/creation.js';
import { updateRecord } from '../continuity/following.js';
import { type AuthorityRecord, anchorsOf, expiryOf, type Generation } from '../record.js';
import { abort, emergency, finish, start, switchOver } from '../transitions.js';
import { rotationEvent } from './event.js';
import type { PeerReport } from './peer-reports.js';
import { type Plan, plan, type Step } from './planner.js';
import { refuseLoneStart, refuseLoneStep, vetSharedEmergency } from './shared-root.js';
import { crossSigned, hasSuccessor, makesOwnRoot, proven, successor } from './successor.js';

export interface Schedule {
  readonly maxAge?: number;
  readonly lifeLeft?: number;
  readonly destroyKeys: boolean;
}

export interface Outcome {
  /** What this call did. Absent if nothing was due, or if another process got there first. */
  readonly took?: Step | 'abort' | 'emergency';
  readonly record: AuthorityRecord;
  /** Why a switch that was due was not taken. */
  readonly missingRoots?: readonly string[];
}

/** Each method decides afresh inside one compare-and-swap, so any number of them may run at once, or be killed. */
export interface Rotation {
  plan(record: AuthorityRecord): Promise<Plan>;
  /** Where in a mesh of several clusters the coming root has not arrived. The switch waits until there is no such place. */
  missingRoots(record: AuthorityRecord): Promise<string[]>;
  /** Throws if the root is shared, and this CA would take the step alone. It changes nothing. */
  refuseLone(step: Step | 'abort', record: AuthorityRecord, peers?: readonly PeerReport[]): Promise<void>;
  /** Takes the step that is due, if one is. `peers` are the reports of the CAs that share the root. */
  step(peers?: readonly PeerReport[]): Promise<Outcome>;
  /** Starts now, whatever the schedule says, towards `next` if that is given. Does nothing if a rotation is under way. */
  start(next?: Generation): Promise<Outcome>;
  abort(peers?: readonly PeerReport[]): Promise<Outcome>;
  /**
   * Replaces the roots at once, provided that the record is still at `epoch`. With `keepNew`, it keeps the newer
   * root of the rotation under way, and makes none. With `alone`, it makes one even if the root is shared.
   */
  emergency(epoch: number, options: { keepNew: boolean; alone?: boolean; next?: Generation }): Promise<Outcome>;
}

export function rotationOf(context: CaContext, schedule: Schedule): Rotation {
  const { store, keys, maxTtl, timing } = context;

  /** Without a cross-signed certificate, a join token that pins only the old root could not authenticate a server under the new one. */
  async function tokensUntil({ phase, other }: AuthorityRecord): Promise<number> {
    if (phase !== 'publishing' || !other || other.bridges.length > 0) return 0;
    const stranded = await recordsWhere(
      joinTokens(store),
      (token) => stateOf(token, timing().now) === 'open' && !token.pins.some((pin) => other.anchors.includes(pin)),
    );
    return stranded.reduce((latest, { value }) => Math.max(latest, value.expiresAt), 0);
  }

  async function planFor(record: AuthorityRecord): Promise<Plan> {
    const canStart = record.phase === 'stable' && (await hasSuccessor(context, record));
    const [tokens, intermediates] = [await tokensUntil(record), await signingIntermediates(context, record.current)];
    return plan(record, { ...schedule, ...timing(), tokensUntil: tokens, intermediates, maxTtl, canStart });
  }

  async function missingRoots({ phase, other }: AuthorityRecord): Promise<string[]> {
    return phase === 'publishing' && other && context.missingRoots ? context.missingRoots(anchorsOf(other)) : [];
  }

  async function refuseLone(step: Step | 'abort', before: AuthorityRecord, peers?: readonly PeerReport[]) {
    if (step === 'start') return refuseLoneStart(context, before, makesOwnRoot(context));
    const after = { switch: switchOver, finish, abort }[step](before, timing());
    if (after !== before) await refuseLoneStep(context, { before, after }, peers);
  }

  /** A step that is due and waits for a person is an alarm too. */
  async function planWithPeers(record: AuthorityRecord): Promise<Plan> {
    const planned = await planFor(record);
    if (planned.alarm || planned.dueAt > timing().now) return planned;
    return { ...planned, alarm: await refuseLone(planned.step, record).then(() => undefined, explain) };
  }

  async function take(step: Step, record: AuthorityRecord, next?: Generation): Promise<AuthorityRecord> {
    await requireSoundClock(context);
    if (step === 'finish') return finish(record, timing());
    if (step === 'switch') return proven(context, switchOver(record, timing()));
    if (expiryOf(record.current) <= timing().now) {
      throw new NeedsOperator(
        'the root has expired, so there is nothing to wait for; use `castellan rotate emergency`',
      );
    }
    const coming = await crossSigned(context, record, next ?? (await successor(context, record, 'planned')));
    return proven(context, start(record, coming, timing()));
  }

  async function apply(choose: (record: AuthorityRecord) => Promise<Outcome>, isEmergency = false): Promise<Outcome> {
    // An emergency is a way on from an old copy of the record.
    if (!isEmergency) await refuseOldRecord(context);
    await requireRecord(context);
    let took: Outcome['took'];
    let missing: Outcome['missingRoots'];
    const record = await updateRecord(context, async (current) => {
      const outcome = await choose(current);
      took = outcome.record === current ? undefined : outcome.took;
      missing = outcome.missingRoots;
      return outcome.record;
    });
    if (took) await context.audit.record(rotationEvent(took, record));
    return { took, record, ...(missing && { missingRoots: missing }) };
  }

  /** A key is struck off only after it is gone, so a crash in between just repeats the attempt. */
  async function destroyUnusedKeys({ unusedKeys }: AuthorityRecord): Promise<void> {
    for (const key of unusedKeys) {
      await keys.destroy(key);
      await context.audit.record({ audit: 'key-destroyed', key });
      await updateRecord(context, (record) => ({
        ...record,
        unusedKeys: record.unusedKeys.filter((other) => !isDeepStrictEqual(other, key)),
      }));
    }
  }

  return {
    plan: planWithPeers,
    missingRoots,
    refuseLone,
    async step(peers) {
      const outcome = await apply(async (record) => {
        const { step, dueAt } = await planFor(record);
        if (dueAt > timing().now) return { record };
        await refuseLone(step, record, peers);
        const missing = await missingRoots(record);
        return missing.length > 0
          ? { record, missingRoots: missing }
          : { took: step, record: await take(step, record) };
      });
      if (schedule.destroyKeys) await destroyUnusedKeys(outcome.record);
      return outcome;
    },
    start: (next) =>
      apply(async (record) => {
        if (record.phase !== 'stable') return { record };
        await refuseLoneStart(context, record, !next && makesOwnRoot(context));
        return { took: 'start', record: await take('start', record, next) };
      }),
    abort: (peers) =>
      apply(async (record) => {
        await refuseLone('abort', record, peers);
        const aborted = abort(record, timing());
        if (aborted.current !== record.current) await proven(context, aborted);
        return { took: 'abort', record: aborted };
      }),
    emergency: (epoch, { keepNew, alone, next }) =>
      apply(async (record) => {
        if (record.epoch !== epoch)
          throw new Error('the CA changed while you were confirming; look at `castellan rotate status` and try again');
        if (!next && !keepNew && makesOwnRoot(context))
          await vetSharedEmergency(context, record, { makesRoot: true, alone });
        const replacement = next ?? (keepNew ? newerOf(record) : await successor(context, record, 'emergency'));
        return { took: 'emergency', record: await proven(context, emergency(record, replacement, timing())) };
      }, true),
  };
}

/** The generation that the rotation under way brought in. */
export function newerOf({ phase, current, other, abortedAt }: AuthorityRecord): Generation {
  if (!other) throw new NeedsOperator('no rotation is under way, so there is no new root to keep');
  return phase === 'publishing' || abortedAt !== undefined ? other : current;
}

/** Material that cannot be read is reported by whoever needs it, and does not hold a rotation up. */
async function signingIntermediates(context: CaContext, current: Generation): Promise<Certificate[]> {
  const chain = await chainOf(context, current).catch(() => []);
  return chain.filter(({ caId }) => !current.anchors.includes(caId));
}
