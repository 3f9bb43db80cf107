import { isDeepStrictEqual } from 'node:util';
import { NeedsOperator, UsageError } from '../../runtime/errors.js';
import { formatTime, SECOND } from '../../runtime/time.js';
import { type CaContext, openHeld, sourcesOf } from '../context.js';
import { requireSoundClock } from '../continuity/clock.js';
import {
  type AuthorityRecord,
  anchorsOf,
  expiryOf,
  type Generation,
  generationsOf,
  rootsOf,
  shareAnchor,
} from '../record.js';
import { refuseLoneMove } from '../rotation/shared-root.js';
import type { Source, SourceSnapshot } from '../sources/source.js';
import { offer } from '../transitions.js';
import { tryAsServer } from '../trial.js';
import type { Issuer } from './issuer.js';

/** Finds the issuer for a generation, in the key store or among what the sources supply. */
export interface Issuers {
  /** Polls the sources, and offers the record what has changed. Gives the error of each one that is not in effect. */
  poll(): Promise<Map<Source, unknown>>;
  issuerFor(generation: Generation): Promise<Issuer>;
  /** Those of the issuer in use, and of what the sources supply. */
  warnings(): string[];
}

/** Sources are polled twice a second, which is too often to read every cluster. */
const SURVEY_INTERVAL = 5 * SECOND;

/** `update` applies a change to the record: in the store or, for a trial, to a copy. */
export function issuersOf(
  context: CaContext,
  update: (change: (record: AuthorityRecord) => Promise<AuthorityRecord>) => Promise<unknown>,
): Issuers {
  const latest = new Map<Source, SourceSnapshot>();
  const accepted = new Map<Source, SourceSnapshot>();
  let failures = new Map<Source, unknown>();
  let inUse: SourceSnapshot | undefined;

  /** Whether the record should follow `source`, which now supplies `generation`. */
  function concerns(record: AuthorityRecord, source: Source, generation: Generation): boolean {
    const listed = generationsOf(record).some((known) => shareAnchor(known, generation));
    const provides = (other: Source, wanted: Generation): boolean => {
      const supplied = latest.get(other)?.generation;
      return supplied ? shareAnchor(supplied, wanted) : holds(other, wanted);
    };
    // `authority.next` waits for a rotation and, under one root, yields to `authority`.
    if (source === context.next) return listed && !(context.source.snapshot && provides(context.source, generation));
    if (!listed && context.next?.snapshot && !latest.has(context.next))
      throw new NeedsOperator('authority.next cannot be read, and may be what signs now');
    // Once a rotation has moved to `authority.next`, what `authority` names has had its day.
    return listed || !(context.next && provides(context.next, record.current));
  }

  /** A source knows only its own roots. The trust bundle may hold those of a rotation too, or an upstream's new ones. */
  async function tryAgainst(record: AuthorityRecord, issuer: Issuer): Promise<void> {
    const roots = rootsOf(...generationsOf(record));
    const own = roots.filter(({ caId }) => caId === issuer.path.at(-1)?.caId);
    if (own.length > 0 && context.clock() < issuer.notAfter) await tryAsServer(issuer, roots, own, context);
  }

  let absence: { places: string[]; askAgainAt: number } | undefined;

  /** A move waits for every cluster, as a switch does, but only while this replica has something else to sign with. */
  async function requireRootEverywhere(coming: Generation, { origin }: Source): Promise<void> {
    const { missingRoots, clock, steadyClock } = context;
    if (!missingRoots || !inUse || inUse.issuer.notAfter <= clock()) return;
    if (!absence || absence.askAgainAt <= steadyClock()) {
      const places = await missingRoots(anchorsOf(coming));
      absence = places.length > 0 ? { places, askAgainAt: steadyClock() + SURVEY_INTERVAL } : undefined;
    }
    if (absence) {
      throw new Error(`the change to ${origin} waits until every cluster has its root: ${absence.places.join('; ')}`);
    }
  }

  async function accept(source: Source, snapshot: SourceSnapshot): Promise<void> {
    await update(async (record) => {
      try {
        if (!concerns(record, source, snapshot.generation)) return record;
        const next = offer(record, snapshot.generation, context.timing());
        // A move to another root counts on a wait being over, as a rotation step does.
        if (next.generations !== record.generations) {
          await requireSoundClock(context);
          await refuseLoneMove(context, record);
          await requireRootEverywhere(next.current, source);
        }
        if (next !== record) await tryAgainst(next, snapshot.issuer);
        return next;
      } catch (error) {
        if (!(error instanceof NeedsOperator)) throw error;
        const expiry = Math.min(expiryOf(record.current), inUse?.issuer.notAfter ?? Infinity);
        if (
          expiry <= context.clock() &&
          !generationsOf(record).some((known) => shareAnchor(known, snapshot.generation))
        ) {
          throw new NeedsOperator(
            `${source.origin} is under another root, and the chain in use expired at ${formatTime(expiry)}; to trust the new root alone, run \`castellan rotate emergency\``,
          );
        }
        throw new NeedsOperator(
          `the change to ${source.origin} is held back, because ${error.message}; to move safely, put the old material back, name the new under authority.next and run \`castellan rotate start\``,
        );
      }
    });
    accepted.set(source, snapshot);
  }

  async function find(generation: Generation): Promise<SourceSnapshot> {
    const sources = sourcesOf(context);
    if (generation.held) {
      if (inUse && isDeepStrictEqual(inUse.generation.held, generation.held)) return inUse;
      if (sources.some((source) => holds(source, generation))) {
        return { generation, issuer: await context.issuerFor(await openHeld(context, generation)) };
      }
    } else {
      const snapshots = [...sources.map((source) => accepted.get(source)), ...latest.values(), inUse];
      const snapshot = snapshots.find((candidate) => candidate && shareAnchor(candidate.generation, generation));
      if (snapshot) return snapshot;
    }
    const [failure] = failures.values();
    const names = anchorsOf(generation).map(({ name }) => `"${name}"`);
    throw (
      failure ??
      new UsageError(
        `the store says to sign in ${generation.mode} mode under root ${names}, which neither authority nor authority.next provides; set that again, and move by \`castellan rotate start\``,
      )
    );
  }

  return {
    async poll() {
      const failed = new Map<Source, unknown>();
      for (const source of sourcesOf(context)) {
        await source.snapshot?.().then(
          (snapshot) => latest.set(source, snapshot),
          (error: unknown) => failed.set(source, error),
        );
      }
      for (const [source, snapshot] of latest) {
        if (failed.has(source) || snapshot === accepted.get(source)) continue;
        await accept(source, snapshot).catch((error: unknown) => failed.set(source, error));
      }
      failures = failed;
      return failed;
    },
    async issuerFor(generation) {
      inUse = await find(generation);
      return inUse.issuer;
    },
    warnings: () => [inUse, ...latest.values()].flatMap((snapshot) => snapshot?.issuer.warnings ?? []),
  };
}

/** Whether `source` is the setting that goes with a generation whose key we hold. */
export function holds(source: Source, generation: Generation): boolean {
  return generation.held !== undefined && !source.snapshot && source.mode === generation.mode;
}

/** The record and the issuer that a server would have if it started now. Nothing is written. */
export async function issuerAtStart(
  context: CaContext,
  stored: AuthorityRecord,
): Promise<{ record: AuthorityRecord; issuer: Issuer }> {
  let record = stored;
  const issuers = issuersOf(context, async (change) => {
    record = await change(record);
  });
  const [failure] = (await issuers.poll()).values();
  if (failure) throw failure;
  return { record, issuer: await issuers.issuerFor(record.current) };
}
