import { z } from 'zod';
import { inSlices } from '../../runtime/slices.js';
import { HOLDERS_KIND } from '../../store/bookkeeping.js';
import { type Records, recordsOf } from '../../store/records.js';
import type { Store } from '../../store/store.js';

// Where there is no ledger, the replicas keep this one summary of who holds a certificate. It is for people to read:
// no decision of the CA depends on it.

const root = z.strictObject({ caId: z.string(), subject: z.string(), sha256: z.string() });

const reporter = z.strictObject({
  host: z.string(),
  /** All that it had issued by then is accounted for. */
  reportedAt: z.number(),
  /** Set when it is found silent: what it has issued since it reported may be valid until then. */
  missingUntil: z.number().optional(),
});

const holdersRecord = z.strictObject({
  /** What was issued in one epoch under one root. By ID: when it was last issued, and when its last certificate expires. */
  groups: z.array(
    z.strictObject({ epoch: z.number(), root, ids: z.record(z.string(), z.tuple([z.number(), z.number()])) }),
  ),
  /** The server processes that have begun to report and have not stopped in good order. */
  reporters: z.record(z.string(), reporter),
  /** The latest horizon that a reporter has seen. */
  horizon: z.number(),
  /** Certificates that no reporter has accounted for may be valid until then. */
  unreportedUntil: z.number(),
  /** Certificates that were left out for lack of room may be valid until then. */
  omittedUntil: z.number(),
});

export type HoldersRecord = z.output<typeof holdersRecord>;
export type Reporter = z.output<typeof reporter>;

export const HOLDERS_NAME = 'summary';
export const NO_HOLDERS: HoldersRecord = { groups: [], reporters: {}, horizon: 0, unreportedUntil: 0, omittedUntil: 0 };

export function holdersRecords(store: Store): Records<HoldersRecord> {
  return recordsOf(store, HOLDERS_KIND, holdersRecord);
}

/** All the certificates that one identity got in one epoch under one root. */
export interface Holding {
  readonly id: string;
  readonly epoch: number;
  readonly root: z.output<typeof root>;
  readonly issuedAt: number;
  readonly notAfter: number;
}

export const groupKeyOf = ({ epoch, root }: Pick<Holding, 'epoch' | 'root'>): string => `${epoch} ${root.caId}`;
export const keyOf = (holding: Holding): string => `${groupKeyOf(holding)} ${holding.id}`;

export function holdingsOf({ groups }: HoldersRecord): Holding[] {
  return groups.flatMap(({ epoch, root, ids }) =>
    Object.entries(ids).map(([id, [issuedAt, notAfter]]) => ({ id, epoch, root, issuedAt, notAfter })),
  );
}

/** It keeps the latest times, so order and repeats make no difference, and a write of unknown fate can be made again. */
export function combined(known: Holding | undefined, holding: Holding): Holding {
  const { issuedAt, notAfter } = known ?? holding;
  return { ...holding, issuedAt: Math.max(issuedAt, holding.issuedAt), notAfter: Math.max(notAfter, holding.notAfter) };
}

/** One holding for each value of `key`. */
export async function combinedBy(key: (holding: Holding) => string, holdings: readonly Holding[]): Promise<Holding[]> {
  const found = new Map<string, Holding>();
  for await (const holding of inSlices(holdings)) {
    const name = key(holding);
    found.set(name, combined(found.get(name), holding));
  }
  return [...found.values()];
}
