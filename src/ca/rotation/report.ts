import type { Holder, Ledger } from '../../store/ledger.js';
import type { AuthorityRecord } from '../record.js';

export const MAX_HOLDERS = 20;

/** The identities whose certificates were issued before this phase began, which are what it waits for. */
export async function holdersOfPhase(ledger: Ledger, record: AuthorityRecord, now: number): Promise<Holder[]> {
  if (record.phase === 'stable') return [];
  return ledger.holders({ validAt: now, beforeEpoch: record.phaseEpoch, limit: MAX_HOLDERS });
}

/** The identities that hold any unexpired certificate, the last to expire first. */
export function allHolders(ledger: Ledger, now: number): Promise<Holder[]> {
  return ledger.holders({ validAt: now, limit: MAX_HOLDERS });
}

/** What a person must do in this phase, beyond waiting. */
export function adviceFor({ phase }: AuthorityRecord): string[] {
  if (phase !== 'publishing') return [];
  return [
    'If VMs connect to istiod, restart istiod once its root file holds the new root, and before the switch: it reads the roots for client certificates only at start.',
    'Restart any ztunnel older than 1.28.6 or 1.29.2 before the old root is dropped, for the same reason.',
  ];
}
