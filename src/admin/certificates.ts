import { UsageError } from '../runtime/errors.js';
import { mapInSlices } from '../runtime/slices.js';
import { formatTime } from '../runtime/time.js';
import type { Ledger, LedgerEntry } from '../store/ledger.js';
import type { Using } from './context.js';

export type IssuedCertificate = Omit<LedgerEntry, 'issuedAt' | 'notAfter'> & { issuedAt: string; notAfter: string };

export const MAX_CERTIFICATES = 1_000_000;

export interface CertificateQuery {
  readonly id?: string;
  /** Only those that have not expired. */
  readonly valid?: boolean;
  readonly limit: number;
}

/** Newest first. `more` says that the limit left some out. */
export async function listCertificates(
  context: Using<'ledger' | 'config' | 'clock'>,
  { id, valid, limit }: CertificateQuery,
): Promise<{ certificates: IssuedCertificate[]; more: boolean }> {
  const entries = await ledgerOf(context).find({ id, validAt: valid ? context.clock() : undefined, limit: limit + 1 });
  return { certificates: await mapInSlices(entries.slice(0, limit), shown), more: entries.length > limit };
}

export async function showCertificate(context: Using<'ledger' | 'config'>, serial: string): Promise<IssuedCertificate> {
  const [entry] = await ledgerOf(context).find({ serial, limit: 1 });
  if (!entry) throw new Error(`the ledger has no certificate with serial ${serial}`);
  return shown(entry);
}

function shown(entry: LedgerEntry): IssuedCertificate {
  return { ...entry, issuedAt: formatTime(entry.issuedAt), notAfter: formatTime(entry.notAfter) };
}

function ledgerOf({ ledger, config }: Using<'ledger' | 'config'>): Ledger {
  if (ledger) return ledger;
  throw new UsageError(
    `the ${config.store.type} store keeps no ledger; search the audit log, or use the sqlite or postgres store`,
  );
}
