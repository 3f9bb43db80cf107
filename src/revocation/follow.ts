import type { CaContext } from '../ca/context.js';
import { reportLoss } from '../ca/continuity/incidents.js';
import type { Lineage } from '../pki/serial.js';
import type { SpiffeId } from '../pki/spiffe-id.js';
import { refusal } from '../protocol/reasons.js';
import type { Stop } from '../runtime/repeat.js';
import { nextTurn } from '../runtime/slices.js';
import { SECOND } from '../runtime/time.js';
import {
  listRevocations,
  lostRevocations,
  type Revocation,
  revocationsVersion,
  subjectOf,
  writeBackRevocations,
} from './revocations.js';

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
 * good read: a revocation that it has missed then costs almost nothing. What the store loses, it writes back.
 */
export async function followRevocations(
  { store, memory, clock, repeat, problems }: Pick<CaContext, 'store' | 'memory' | 'clock' | 'repeat' | 'problems'>,
  maxTtl: number,
): Promise<Revocations & { readonly stop: Stop }> {
  let entries: readonly Revocation[] = [];
  let revoked = new Set<string>();
  let lost: readonly Revocation[] = [];
  let version: string | undefined;
  let readAt = 0;
  let current = true;

  async function read(): Promise<true> {
    const began = clock();
    const latest = await revocationsVersion(store);
    if (latest !== version || lost.length > 0) {
      const stored = await listRevocations(store);
      await nextTurn();
      lost = await lostRevocations(store, entries, stored);
      entries = [...stored, ...lost];
      revoked = new Set(entries.map(subjectOf));
      version = latest;
    }
    readAt = began;
    if (lost.length > 0 && !memory.forked) {
      await nextTurn();
      await writeBackRevocations(store, lost);
      reportLoss(
        problems,
        'revocations',
        `the store lost ${lost.length} of the revocations, which have been written back`,
      );
    }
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
