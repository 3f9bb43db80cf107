import { z } from 'zod';
import type { Lineage } from '../pki/serial.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import { refusal } from '../protocol/reasons.js';
import type { Context } from '../runtime/context.js';
import type { Stop } from '../runtime/repeat.js';
import { SECOND } from '../runtime/time.js';
import { recordsOf } from '../store/records.js';
import type { Store } from '../store/store.js';

const revocation = z.strictObject({
  by: z.enum(['id', 'serial']),
  /** The ID or the serial, as the operator gave it. */
  target: z.string(),
  /** What a serial stood for when it was revoked. */
  lineage: z.string().optional(),
  reason: z.string().optional(),
  revokedAt: z.number(),
});

export type Revocation = z.output<typeof revocation>;

// All in one record, so that following them costs one read, whatever the store.
const KIND = 'revocations';
const NAME = 'all';
const recordIn = (store: Store) => recordsOf(store, KIND, z.strictObject({ entries: z.array(revocation) }));

/** Half of what a Kubernetes Secret holds. */
export const MAX_REVOCATION_BYTES = 512 * 1024;

type Subject = Pick<Revocation, 'target' | 'lineage'>;
const same = (a: Subject, b: Subject): boolean =>
  a.target === b.target || (a.lineage !== undefined && a.lineage === b.lineage);

export async function listRevocations(store: Store): Promise<Revocation[]> {
  return (await recordIn(store).get(NAME))?.value.entries ?? [];
}

/** Gives the entry that is in force, which is an earlier one if that covers the same. */
export async function revoke(store: Store, entry: Revocation): Promise<Revocation> {
  const { value } = await recordIn(store).update(NAME, (current) => {
    if (current?.entries.some((listed) => same(listed, entry))) return current;
    const entries = [...(current?.entries ?? []), entry];
    if (Buffer.byteLength(JSON.stringify(entries)) <= MAX_REVOCATION_BYTES) return { entries };
    throw new Error(
      `the revocation list is full at ${MAX_REVOCATION_BYTES / 1024} KiB; undo entries whose credentials are gone`,
    );
  });
  return value.entries.find((listed) => same(listed, entry)) ?? entry;
}

export async function undoRevocation(store: Store, subject: Subject): Promise<void> {
  await recordIn(store).update(NAME, (current) => {
    if (!current?.entries.some((listed) => same(listed, subject))) {
      throw new Error(`${subject.target} is not revoked; see \`castellan revoke --list\``);
    }
    return { entries: current.entries.filter((listed) => !same(listed, subject)) };
  });
}

/** One replica's copy of the list. */
export interface Revocations {
  has(idOrLineage: SpiffeId | Lineage): boolean;
  /** The longest that a certificate may live, given how old the copy is. Throws a `Refusal` if that is nothing. */
  longestTtl(): number;
}

/** The same allowance as the authority's horizon has. */
const SLACK = 1.1;

/**
 * Reads the list now, and then every second. A replica that cannot read it goes on with its last copy, so that a store
 * outage does not stop the mesh. It only shortens what it issues, to about what a caller could have had at the last
 * good read: a revocation that it has missed then costs almost nothing.
 */
export async function followRevocations(
  { store, clock, repeat, problems }: Pick<Context, 'clock' | 'repeat' | 'problems'> & { readonly store: Store },
  maxTtl: number,
): Promise<Revocations & { readonly stop: Stop }> {
  let revoked = new Set<string>();
  let version: string | undefined;
  let readAt = 0;
  let current = true;

  async function read(): Promise<true> {
    const began = clock();
    // The record is decoded only when it has changed.
    if ((await store.get(KIND, NAME))?.version !== version) {
      const record = await recordIn(store).get(NAME);
      revoked = new Set(record?.value.entries.map(({ target, lineage }) => lineage ?? target));
      version = record?.version;
    }
    readAt = began;
    return true;
  }

  await read();
  return {
    has: (key) => revoked.has(key),
    longestTtl() {
      const left = current ? Infinity : readAt + SLACK * maxTtl - clock();
      if (left >= SECOND) return left;
      throw refusal('revocations_unavailable', 'the CA cannot tell who is revoked just now');
    },
    stop: repeat(SECOND, async () => {
      current = (await problems.watch('revocations', read)) ?? false;
    }),
  };
}
