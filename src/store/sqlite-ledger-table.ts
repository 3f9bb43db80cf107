import {
  type Holder,
  type Ledger,
  type LedgerEntry,
  type LedgerQuery,
  PROBE_ENTRY,
  SCAN_BATCH,
  type UnexpiredEntry,
} from './ledger.js';
import type { SqliteReader } from './sqlite-database.js';
import { type OnLoss, openSqliteFile } from './sqlite-file.js';

// Both indexes grow at one end, so an append costs the same in a large ledger as in a small one. An index on the
// identity would dirty a page per certificate; the rare search by identity scans instead.
const MIGRATIONS = [
  `CREATE TABLE certificates (
     position INTEGER PRIMARY KEY,
     serial TEXT NOT NULL, id TEXT NOT NULL, hosts TEXT NOT NULL, issuedAt INTEGER NOT NULL, notAfter INTEGER NOT NULL,
     keyType TEXT NOT NULL, keyHash TEXT NOT NULL, lineage TEXT NOT NULL, issuerKeyId TEXT NOT NULL,
     epoch INTEGER NOT NULL, verifier TEXT NOT NULL, principal TEXT NOT NULL, requestId TEXT NOT NULL
   ) STRICT;
   CREATE INDEX certificates_by_serial ON certificates (serial);
   CREATE INDEX certificates_by_expiry ON certificates (notAfter)`,
];

type Row = Omit<LedgerEntry, 'hosts'> & { position: number; hosts: string };
type UnexpiredRow = UnexpiredEntry & { position: number };

/** The reads that may go through the whole table. */
export type LedgerSearches = Required<Pick<Ledger, 'find' | 'holders' | 'verify'>>;

/** A {@link Ledger} with a call for each batch in place of its iterators, so that another thread can use it. */
export interface LedgerTable extends LedgerSearches, Pick<Ledger, 'append' | 'prune' | 'probe' | 'close'> {
  lastPosition(): Promise<number>;
  /** The first batch past position `after` and up to `end`, and the position at which it stops. */
  between(after: number, end: number): Promise<{ entries: LedgerEntry[]; last: number }>;
  /** The batch that follows `last` in order of expiry. */
  expiringAfter(last: Pick<UnexpiredRow, 'notAfter' | 'position'>): Promise<UnexpiredRow[]>;
}

const CONDITIONS = {
  serial: 'serial = @serial',
  serials: 'serial IN (SELECT value FROM json_each(@serials))',
  id: 'id = @id',
  lineage: 'lineage = @lineage',
  validAt: 'notAfter >= @validAt',
  beforeEpoch: 'epoch < @beforeEpoch',
};

function where(query: LedgerQuery): string {
  const given = Object.entries(CONDITIONS).filter(([field]) => query[field as keyof LedgerQuery] !== undefined);
  return given.map(([, condition]) => condition).join(' AND ') || 'TRUE';
}

const valuesOf = (query: LedgerQuery): object => ({ ...query, serials: JSON.stringify(query.serials) });

function toEntry({ position: _, ...row }: Row): LedgerEntry {
  return { ...row, hosts: row.hosts === '' ? [] : row.hosts.split(' ') };
}

function toRow(entry: LedgerEntry): unknown[] {
  const { serial, id, hosts, issuedAt, notAfter, keyType, keyHash, lineage, issuerKeyId, epoch } = entry;
  const certificate = [serial, id, hosts.join(' '), issuedAt, notAfter, keyType, keyHash, lineage, issuerKeyId, epoch];
  return [...certificate, entry.verifier, entry.principal, entry.requestId];
}

const INSERT = 'INSERT INTO certificates VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)';
const BETWEEN = `SELECT * FROM certificates WHERE position > ? AND position <= ? ORDER BY position LIMIT ${SCAN_BATCH}`;
const SELECT = 'SELECT position, serial, id, lineage, issuerKeyId, notAfter FROM certificates';
/** In two halves, since SQLite would seek a row value by its first column alone, and reread all that expire together. */
const UNEXPIRED = `${SELECT} WHERE notAfter = @notAfter AND position > @position
                   UNION ALL ${SELECT} WHERE notAfter > @notAfter ORDER BY notAfter, position LIMIT ${SCAN_BATCH}`;
const PRUNE =
  'DELETE FROM certificates WHERE position IN (SELECT position FROM certificates WHERE notAfter < ? LIMIT ?)';

/** Whether an index leads straight to the few rows that `query` asks for, however large the table is. */
export function isLookup(query: LedgerQuery): boolean {
  if (query.serial !== undefined) return true;
  if (query.serials !== undefined) return query.serials.length <= SCAN_BATCH;
  return where(query) === 'TRUE' && query.limit <= SCAN_BATCH;
}

export function ledgerSearches({ statement, verify }: SqliteReader): LedgerSearches {
  return {
    async find(query) {
      const sql = `SELECT * FROM certificates WHERE ${where(query)} ORDER BY position DESC LIMIT @limit`;
      return statement<Row>(sql).all(valuesOf(query)).map(toEntry);
    },
    async holders(query) {
      const sql = `SELECT id, count(*) AS count, max(notAfter) AS notAfter FROM certificates WHERE ${where(query)}
                   GROUP BY id ORDER BY 3 DESC, id LIMIT @limit`;
      return statement<Holder>(sql).all(valuesOf(query));
    },
    verify,
  };
}

export async function openLedgerTable(file: string, onLoss?: OnLoss): Promise<LedgerTable> {
  const { statement, write, verify, close } = await openSqliteFile(file, MIGRATIONS, onLoss);
  return {
    ...ledgerSearches({ statement, verify }),
    append: (entries) =>
      write((prepared) => {
        for (const entry of entries) prepared(INSERT).run(toRow(entry));
      }),
    lastPosition: async () => statement<number>('SELECT max(position) FROM certificates').pluck().get() ?? 0,
    async between(after, end) {
      const rows = statement<Row>(BETWEEN).all(after, end);
      return { entries: rows.map(toEntry), last: rows.at(-1)?.position ?? end };
    },
    expiringAfter: async (last) => statement<UnexpiredRow>(UNEXPIRED).all(last),
    prune: (time, limit) => write((prepared) => prepared(PRUNE).run(time, limit).changes),
    probe: () =>
      write((prepared) => {
        const { lastInsertRowid } = prepared(INSERT).run(toRow(PROBE_ENTRY));
        prepared('DELETE FROM certificates WHERE position = ?').run(lastInsertRowid);
      }),
    close,
  };
}
