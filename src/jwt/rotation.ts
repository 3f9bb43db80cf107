import { createHash } from 'node:crypto';
import type { CaContext } from '../ca/context.js';
import { requireSoundClock } from '../ca/continuity/clock.js';
import { CHEAP_TO_LIST } from '../ca/continuity/witnesses.js';
import { keyName, parseKeyName, readKeyPrefix } from '../ca/keys/key-names.js';
import type { AuthorityRecord } from '../ca/record.js';
import { spkiOf } from '../pki/signer.js';
import { KEY_ID_PREFIX } from '../protocol/jwt-svid.js';
import { MINUTE } from '../runtime/time.js';
import {
  emergenciesOf,
  inForce,
  JWT_RECORD_NAME,
  type JwtRecord,
  jwtRecords,
  type ListedKey,
  listedKeys,
  openListedKey,
} from './record.js';
import { type JwtSettings, LONGEST_TTL } from './settings.js';

// A key is published, signs after `rotation.minWait`, and stays published until its last token has expired. Each step
// is one compare-and-swap, and replicas that race make the same key, so any of them may take it.

/** `replace` drops every key at once. */
export type JwtStep = 'replace' | 'start' | 'switch' | 'finish';

/** The longest that a replica signs without reading the record. */
export const LONGEST_UNREAD = 30 * MINUTE;
/** For relying parties whose clocks are slow. */
const LEEWAY = 5 * MINUTE;
const MAX_UNUSED_KEYS = 100;
/** If the store had gone back, a replica may hold a later sequence. It must not write that over the replacement. */
const EMERGENCY_LEAD = 1000;

export interface JwtRotation {
  isDue(record: JwtRecord | undefined, ca: AuthorityRecord): boolean;
  /** Takes the step that is due, if one is. */
  step(ca: AuthorityRecord): Promise<JwtOutcome>;
  /** Publishes a next key, unless there is one. */
  start(ca: AuthorityRecord): Promise<JwtOutcome>;
  /** With `after`, only if the record has not got as far as that generation. */
  replace(ca: AuthorityRecord, after?: number): Promise<JwtOutcome>;
  destroyUnusedKeys(record: JwtRecord): Promise<void>;
  /** The last generation that `replace` made, by the key store. A record that has fewer is an old copy. */
  lastReplacement(): Promise<number>;
}

export interface JwtOutcome {
  readonly took?: JwtStep;
  readonly record: JwtRecord;
}

const digest = (data: string | Buffer, length: number): string =>
  createHash('sha256').update(data).digest('hex').slice(0, length);

function withUnused(record: JwtRecord | undefined, dropped: readonly ListedKey[]): JwtRecord['unusedKeys'] {
  const added = dropped.map(({ key }): [string, string] => [key.store, key.reference]);
  return [...(record?.unusedKeys ?? []), ...added].slice(-MAX_UNUSED_KEYS);
}

export function jwtRotation(context: CaContext, { keyType, keyMaxAge }: JwtSettings): JwtRotation {
  const { store, keys, clock, timing, audit } = context;
  const records = jwtRecords(store);

  /** The name differs after each emergency, so a key that a crash left behind before one is never taken up. */
  async function newKey(generation: number, madeAfter: JwtRecord['madeAfter'], suffix = ''): Promise<ListedKey> {
    const name = await keyName(
      store,
      `jwt-${generation}-${digest(JSON.stringify([madeAfter.resetAt, madeAfter.distrusted]), 8)}${suffix}`,
    );
    const key = await keys.provide(name, keyType);
    const { publicKey } = await keys.open(key);
    const pem = publicKey.export({ type: 'spki', format: 'pem' }).toString();
    return { kid: KEY_ID_PREFIX + digest(spkiOf(publicKey), 32), publicKey: pem, key, since: clock() };
  }

  async function replaced(old: JwtRecord | undefined, ca: AuthorityRecord, after = 0): Promise<JwtRecord> {
    const generations = Math.max(old?.generations ?? 0, after) + 1;
    const lasting = inForce(old, ca);
    const madeAfter = lasting?.madeAfter ?? emergenciesOf(ca);
    return {
      sequence: old ? old.sequence + EMERGENCY_LEAD : 1,
      generations,
      madeAfter,
      current: await newKey(generations, madeAfter, lasting ? '-emergency' : ''),
      retired: [],
      unusedKeys: withUnused(old, old ? listedKeys(old) : []),
    };
  }

  const isSpent = ({ since }: ListedKey): boolean =>
    clock() >= since + LONGEST_UNREAD + LONGEST_TTL + LEEWAY + timing().clockSkew;

  function dueStep({ current, next, retired }: JwtRecord): JwtStep | undefined {
    const { now, minWait, clockSkew } = timing();
    if (retired.some(isSpent)) return 'finish';
    if (next) return now >= next.since + minWait + clockSkew ? 'switch' : undefined;
    return now >= current.since + keyMaxAge ? 'start' : undefined;
  }

  async function planned(step: JwtStep, record: JwtRecord): Promise<JwtRecord> {
    await requireSoundClock(context);
    const { next, ...rest } = { ...record, sequence: record.sequence + 1 };
    const { generations, madeAfter, current, retired } = rest;
    if (step === 'finish') {
      const spent = retired.filter(isSpent);
      const left = retired.filter((key) => !spent.includes(key));
      return { ...rest, next, retired: left, unusedKeys: withUnused(record, spent) };
    }
    if (!next) return { ...rest, generations: generations + 1, next: await newKey(generations + 1, madeAfter) };
    await (await openListedKey(context, next)).sign(Buffer.from('Castellan checks that this key signs'));
    const since = clock();
    return { ...rest, current: { ...next, since }, retired: [{ ...current, since }, ...retired] };
  }

  async function apply(
    ca: AuthorityRecord,
    choose: (record: JwtRecord) => JwtStep | undefined,
    after?: number,
  ): Promise<JwtOutcome> {
    let took: JwtStep | undefined;
    const { value: record } = await records.update(JWT_RECORD_NAME, (stored) => {
      const lasting = inForce(stored, ca);
      took = lasting ? choose(lasting) : 'replace';
      if (!lasting || took === 'replace') return replaced(stored, ca, after);
      return took ? planned(took, lasting) : lasting;
    });
    const published = listedKeys(record).map(({ kid }) => kid);
    if (took) await audit.record({ audit: 'jwt-key', step: took, signing: record.current.kid, published });
    return { took, record };
  }

  return {
    isDue: (record, ca) => !record || !inForce(record, ca) || dueStep(record) !== undefined,
    step: (ca) => apply(ca, dueStep),
    start: (ca) => apply(ca, ({ next }) => (next ? undefined : 'start')),
    replace: (ca, after) =>
      apply(ca, ({ generations }) => (after && generations >= after ? undefined : 'replace'), after),
    /** A key is struck off only after it is gone, so a crash in between just repeats the attempt. */
    async destroyUnusedKeys({ unusedKeys }) {
      for (const [type, reference] of unusedKeys) {
        const key = { store: type, reference };
        await keys.destroy(key);
        await audit.record({ audit: 'key-destroyed', key });
        await records.update(JWT_RECORD_NAME, (record) => {
          if (!record) throw new Error('the record of JWT keys has gone from the store');
          const left = record.unusedKeys.filter((unused) => unused[0] !== type || unused[1] !== reference);
          return left.length === record.unusedKeys.length ? record : { ...record, unusedKeys: left };
        });
      }
    },
    async lastReplacement() {
      const [names, prefix] = [await keys.list(CHEAP_TO_LIST).catch(() => []), await readKeyPrefix(store)];
      const ours = names.map(parseKeyName).flatMap((key) => (key && key.prefix === prefix ? key.suffix : []));
      return Math.max(0, ...ours.map((suffix) => Number(/^jwt-(\d+)-\w+-emergency$/.exec(suffix)?.[1] ?? 0)));
    },
  };
}
