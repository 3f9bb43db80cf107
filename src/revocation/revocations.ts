import { createHash } from 'node:crypto';
import { z } from 'zod';
import { inSlices } from '../runtime/slices.js';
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

// An entry that leaves the list with no line here was lost, not undone, and replicas write it back.
const undone = z.strictObject({ digests: z.array(z.string()) });
const undoneIn = (store: Store) => recordsOf(store, 'revocations-undone', undone);
const MAX_UNDONE = 10_000;
const digestOf = ({ target, revokedAt }: Revocation): string =>
  createHash('sha256').update(`${target} ${revokedAt}`).digest('hex').slice(0, 16);

/** Half of what a Kubernetes Secret holds. */
export const MAX_REVOCATION_BYTES = 512 * 1024;

type Subject = Pick<Revocation, 'target' | 'lineage'>;
const same = (a: Subject, b: Subject): boolean =>
  a.target === b.target || (a.lineage !== undefined && a.lineage === b.lineage);

export async function listRevocations(store: Store): Promise<Revocation[]> {
  return (await recordIn(store).get(NAME))?.value.entries ?? [];
}

/** Gives the entry that is in force, which is an earlier one if that covers the same. */
export async function revoke(store: Store, entry: Revocation, room = MAX_REVOCATION_BYTES): Promise<Revocation> {
  const { value } = await recordIn(store).update(NAME, (current) => {
    if (current?.entries.some((listed) => same(listed, entry))) return current;
    const entries = [...(current?.entries ?? []), entry];
    if (Buffer.byteLength(JSON.stringify(entries)) <= room) return { entries };
    throw new Error(`the revocation list is full at ${room / 1024} KiB; undo entries whose credentials are gone`);
  });
  return value.entries.find((listed) => same(listed, entry)) ?? entry;
}

export async function undoRevocation(store: Store, subject: Subject): Promise<void> {
  await recordIn(store).update(NAME, async (current) => {
    if (!current?.entries.some((listed) => same(listed, subject))) {
      throw new Error(`${subject.target} is not revoked; see \`castellan revoke --list\``);
    }
    const leaving = current.entries.filter((listed) => same(listed, subject)).map(digestOf);
    await undoneIn(store).update(NAME, (earlier) => ({
      digests: [...(earlier?.digests ?? []), ...leaving].slice(-MAX_UNDONE),
    }));
    return { entries: current.entries.filter((listed) => !same(listed, subject)) };
  });
}

/** Changes with every change to the list, and costs no decoding. */
export async function revocationsVersion(store: Store): Promise<string | undefined> {
  return (await store.get(KIND, NAME))?.version;
}

/** Those of `held` that are not in `stored`, though nobody has undone them. */
export async function lostRevocations(
  store: Store,
  held: readonly Revocation[],
  stored: readonly Revocation[],
): Promise<Revocation[]> {
  const covered = new Set(stored.map(subjectOf));
  const missing = held.filter((entry) => !covered.has(subjectOf(entry)));
  const lifted = new Set(missing.length > 0 ? (await undoneIn(store).get(NAME))?.value.digests : []);
  const lost: Revocation[] = [];
  for await (const entry of inSlices(missing)) if (!lifted.has(digestOf(entry))) lost.push(entry);
  return lost;
}

/** Adds those of `lost` that another replica has not added first. */
export async function writeBackRevocations(store: Store, lost: readonly Revocation[]): Promise<void> {
  await recordIn(store).update(NAME, async (current) => {
    const missing = await lostRevocations(store, lost, current?.entries ?? []);
    return current && missing.length === 0 ? current : { entries: [...(current?.entries ?? []), ...missing] };
  });
}

/** The ID or the lineage that an entry stops. */
export const subjectOf = ({ target, lineage }: Subject): string => lineage ?? target;
