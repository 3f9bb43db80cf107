import { type Lineage, lineageOfSerial } from '../pki/serial.js';

/** One issued certificate. */
export interface LedgerEntry {
  /** Lower-case hex. */
  readonly serial: string;
  readonly id: string;
  readonly hosts: readonly string[];
  readonly issuedAt: number;
  readonly notAfter: number;
  readonly keyType: string;
  /** SHA-256 of the SubjectPublicKeyInfo, in hex. */
  readonly keyHash: string;
  readonly lineage: Lineage;
  /** The issuing CA's key identifier, in hex. */
  readonly issuerKeyId: string;
  /** The authority record's epoch, which tells which roots the holder was given. */
  readonly epoch: number;
  readonly verifier: string;
  readonly principal: string;
  readonly requestId: string;
}

/** All the conditions given must hold. */
export interface LedgerQuery {
  readonly serial?: string;
  /** Has any one of these serials. */
  readonly serials?: readonly string[];
  readonly id?: string;
  readonly lineage?: Lineage;
  /** Not expired at this time. */
  readonly validAt?: number;
  /** Issued in an earlier epoch than this. */
  readonly beforeEpoch?: number;
  readonly limit: number;
}

/** The certificates that one identity holds. */
export interface Holder {
  readonly id: string;
  readonly count: number;
  /** When the last of them expires. */
  readonly notAfter: number;
}

/** What a CRL needs of an entry. */
export type UnexpiredEntry = Pick<LedgerEntry, 'serial' | 'id' | 'lineage' | 'issuerKeyId' | 'notAfter'>;

export const SCAN_BATCH = 1000;

/** What {@link Ledger.probe} inserts and deletes in one transaction. */
export const PROBE_ENTRY: LedgerEntry = {
  serial: 'probe',
  id: '',
  hosts: [],
  issuedAt: 0,
  notAfter: 0,
  keyType: '',
  keyHash: '',
  lineage: '',
  issuerKeyId: '',
  epoch: 0,
  verifier: '',
  principal: '',
  requestId: '',
};

export interface Ledger {
  /** Resolves once all of `entries` would survive a power cut. They are kept all together or not at all. */
  append(entries: readonly LedgerEntry[]): Promise<void>;
  /** Newest first. */
  find(query: LedgerQuery): Promise<LedgerEntry[]>;
  /** Matching entries by identity, the last to expire first. */
  holders(query: LedgerQuery): Promise<Holder[]>;
  /** Every entry that was there when the scan began, oldest first, a batch at a time. */
  scan(): AsyncIterable<LedgerEntry[]>;
  /** The entries that have not expired at `time`, the first to expire first, a batch at a time. */
  unexpired(time: number): AsyncIterable<UnexpiredEntry[]>;
  /** Deletes up to `limit` entries that expired before `time`, and says how many. */
  prune(time: number, limit: number): Promise<number>;
  /** Commits a write that leaves no entry, and so throws if an append would. */
  probe(): Promise<void>;
  /** As `Store.verify`. */
  verify?(): Promise<void>;
  close(): Promise<void>;
}

/** In RA mode the upstream picks the serial, so only the ledger knows a certificate's lineage. */
export async function findLineage(ledger: Ledger | undefined, serial: string): Promise<Lineage> {
  const [entry] = (await ledger?.find({ serial, limit: 1 })) ?? [];
  return entry?.lineage ?? lineageOfSerial(serial);
}
