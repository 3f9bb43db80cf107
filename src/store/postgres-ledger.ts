import type { Secret } from '../runtime/settings.js';
import {
  type Holder,
  type Ledger,
  type LedgerEntry,
  type LedgerQuery,
  PROBE_ENTRY,
  SCAN_BATCH,
  type UnexpiredEntry,
} from './ledger.js';
import { openDatabase, type Query } from './postgres-database.js';

// As in SQLite, every index grows at one end, and the rare search by identity scans.
const MIGRATIONS = [
  `CREATE TABLE castellan_certificates (
     position bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
     serial text COLLATE "C" NOT NULL, id text COLLATE "C" NOT NULL, hosts text[] NOT NULL,
     "issuedAt" bigint NOT NULL, "notAfter" bigint NOT NULL, "keyType" text NOT NULL, "keyHash" text NOT NULL,
     lineage text NOT NULL, "issuerKeyId" text NOT NULL, epoch integer NOT NULL, verifier text NOT NULL,
     principal text NOT NULL, "requestId" text NOT NULL
   );
   CREATE INDEX castellan_certificates_by_serial ON castellan_certificates (serial);
   CREATE INDEX castellan_certificates_by_expiry ON castellan_certificates ("notAfter")`,
];

const FIELDS = `serial, id, hosts, "issuedAt", "notAfter", "keyType", "keyHash", lineage, "issuerKeyId", epoch,
                verifier, principal, "requestId"`;
/** One statement and one parameter, however large the batch. */
const INSERT = `INSERT INTO castellan_certificates (${FIELDS})
                SELECT ${FIELDS} FROM json_populate_recordset(NULL::castellan_certificates, $1)`;
const PRUNE = `DELETE FROM castellan_certificates WHERE position = ANY (ARRAY(
                 SELECT position FROM castellan_certificates WHERE "notAfter" < $1
                 ORDER BY "notAfter" LIMIT $2 FOR UPDATE SKIP LOCKED
               )) RETURNING position`;

/** Each statement is planned with its values, so the conditions that were not given fold away. */
const WHERE = `($1::text IS NULL OR serial = $1) AND ($2::text[] IS NULL OR serial = ANY ($2))
               AND ($3::text IS NULL OR id = $3) AND ($4::text IS NULL OR lineage = $4)
               AND ($5::bigint IS NULL OR "notAfter" >= $5) AND ($6::integer IS NULL OR epoch < $6)`;
const FIND = `SELECT * FROM castellan_certificates WHERE ${WHERE} ORDER BY position DESC LIMIT $7`;
/** Until a table has been analysed, FIND would read all of it for one serial. OFFSET 0 leaves only the index. */
const LOOK_UP = `SELECT found.* FROM (SELECT DISTINCT unnest(coalesce($2::text[], ARRAY[$1::text])) AS one) AS wanted,
                 LATERAL (SELECT * FROM castellan_certificates WHERE serial = one OFFSET 0) AS found
                 WHERE ${WHERE} ORDER BY position DESC LIMIT $7`;
const HOLDERS = `SELECT id, count(*) AS count, max("notAfter") AS "notAfter" FROM castellan_certificates WHERE ${WHERE}
                 GROUP BY id ORDER BY 3 DESC, id LIMIT $7`;
/** Until a table has been analysed, both bounds in one condition would have each batch sort all that lies between them. */
const SCAN = `SELECT * FROM (
                SELECT * FROM castellan_certificates WHERE position > $1 ORDER BY position LIMIT ${SCAN_BATCH}
              ) AS batch WHERE position <= $2 ORDER BY position`;
const UNEXPIRED = `SELECT position, serial, id, lineage, "issuerKeyId", "notAfter" FROM castellan_certificates
                   WHERE "notAfter" >= $1 AND ("notAfter" > $1 OR position > $2)
                   ORDER BY "notAfter", position LIMIT ${SCAN_BATCH}`;

function valuesOf({ serial, serials, id, lineage, validAt, beforeEpoch, limit }: LedgerQuery): unknown[] {
  return [serial, serials, id, lineage, validAt, beforeEpoch, limit];
}

type Row = LedgerEntry & { position: number };

// A principal may quote a token's claims. PostgreSQL's text cannot hold a NUL, and one would fail the whole batch, so
// the column holds the inside of a JSON string.
const toRow = (entry: LedgerEntry): LedgerEntry => ({
  ...entry,
  principal: JSON.stringify(entry.principal).slice(1, -1),
});
const toEntry = ({ position: _, ...row }: Row): LedgerEntry => ({
  ...row,
  principal: JSON.parse(`"${row.principal}"`),
});

export async function postgresLedger(url: Secret): Promise<Ledger> {
  const { query, patiently, close } = await openDatabase(url, { name: 'ledger', migrations: MIGRATIONS });
  const search: Query = (sql, values) => patiently((slowly) => slowly(sql, values));
  return {
    append: async (entries) => void (await query(INSERT, [JSON.stringify(entries.map(toRow))])),
    async find(conditions) {
      const indexed = conditions.serial !== undefined || conditions.serials !== undefined;
      const values = valuesOf(conditions);
      return (await (indexed ? query<Row>(LOOK_UP, values) : search<Row>(FIND, values))).map(toEntry);
    },
    holders: (conditions) => search<Holder>(HOLDERS, valuesOf(conditions)),
    async *scan() {
      const [end] = await query<{ last: number | null }>('SELECT max(position) AS last FROM castellan_certificates');
      const after = (position = 0): Promise<Row[]> => query(SCAN, [position, end?.last]);
      for (let rows = await after(); rows.length > 0; rows = await after(rows.at(-1)?.position)) {
        yield rows.map(toEntry);
      }
    },
    async *unexpired(time) {
      const after = (last = { notAfter: time, position: 0 }) =>
        query<UnexpiredEntry & { position: number }>(UNEXPIRED, [last.notAfter, last.position]);
      for (let rows = await after(); rows.length > 0; rows = await after(rows.at(-1))) yield rows;
    },
    prune: async (time, limit) => (await query(PRUNE, [time, limit])).length,
    probe: () =>
      patiently(async (inTransaction) => {
        const [row] = await inTransaction<Row>(`${INSERT} RETURNING position`, [JSON.stringify([PROBE_ENTRY])]);
        await inTransaction('DELETE FROM castellan_certificates WHERE position = $1', [row?.position]);
      }),
    close,
  };
}
