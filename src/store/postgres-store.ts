import { randomUUID } from 'node:crypto';
import type { Secret } from '../runtime/settings.js';
import { openDatabase } from './postgres-database.js';
import type { Store, StoredValue } from './store.js';

const MIGRATIONS = [
  `CREATE TABLE castellan_records (
     kind text COLLATE "C", name text COLLATE "C", value text NOT NULL, version text NOT NULL, PRIMARY KEY (kind, name)
   )`,
];

const SELECT = 'SELECT name, value, version FROM castellan_records WHERE kind = $1';
const INSERT = 'INSERT INTO castellan_records VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING RETURNING version';
const UPDATE = `UPDATE castellan_records SET value = $3, version = $4
                WHERE kind = $1 AND name = $2 AND version = $5 RETURNING version`;
const DELETE = 'DELETE FROM castellan_records WHERE kind = $1 AND name = $2 AND version = $3 RETURNING name';

// The next two leave the planner only the index. On a table that has not been analysed since it was filled, a plain
// condition on the kind, or a join by name, reads every record of the kind for each batch.
const pageOf = (comparison: '>' | '>='): string =>
  `SELECT name, value, version FROM (
     SELECT * FROM castellan_records WHERE (kind, name) ${comparison} ($1, $2) ORDER BY kind, name LIMIT $3
   ) AS page WHERE kind = $1 ORDER BY name`;
/** Rows are locked in the order of their names, so that two replicas with the same batch do not deadlock. */
const APPLY = `
  WITH changes AS (SELECT * FROM json_populate_recordset(NULL::castellan_records, $2) ORDER BY name),
  matched AS (
    SELECT found.ctid AS place, changes.value FROM changes, LATERAL (
      SELECT ctid FROM castellan_records WHERE kind = $1 AND name = changes.name AND version = changes.version FOR UPDATE
    ) AS found WHERE changes.version IS NOT NULL
  ),
  inserted AS (
    INSERT INTO castellan_records SELECT $1, name, value, $3 FROM changes WHERE version IS NULL
    ON CONFLICT DO NOTHING RETURNING name
  ),
  updated AS (
    UPDATE castellan_records AS stored SET value = matched.value, version = $3 FROM matched
    WHERE stored.ctid = place AND matched.value IS NOT NULL RETURNING name
  ),
  deleted AS (
    DELETE FROM castellan_records WHERE ctid = ANY (ARRAY(SELECT place FROM matched WHERE value IS NULL)) RETURNING name
  )
  TABLE inserted UNION ALL TABLE updated UNION ALL TABLE deleted`;

export async function postgresStore(url: Secret): Promise<Store> {
  const { query, close } = await openDatabase(url, { name: 'records', migrations: MIGRATIONS });
  return {
    get: async (kind, name) => (await query<StoredValue>(`${SELECT} AND name = $2`, [kind, name]))[0],
    list: (kind) => query(`${SELECT} ORDER BY name`, [kind]),
    page: (kind, limit, after) => query(pageOf(after === undefined ? '>=' : '>'), [kind, after ?? '', limit]),
    async put(kind, name, value, version) {
      const next = [kind, name, value, randomUUID()];
      const [written] = await (version === undefined
        ? query<{ version: string }>(INSERT, next)
        : query<{ version: string }>(UPDATE, [...next, version]));
      return written?.version;
    },
    delete: async (kind, name, version) => (await query(DELETE, [kind, name, version])).length === 1,
    async apply(kind, changes) {
      const rows = await query<{ name: string }>(APPLY, [kind, JSON.stringify(changes), randomUUID()]);
      const made = new Set(rows.map(({ name }) => name));
      return changes.map(({ name }) => made.has(name));
    },
    kinds: async () =>
      (await query<{ kind: string }>('SELECT DISTINCT kind FROM castellan_records')).map(({ kind }) => kind),
    now: async () => Number((await query<{ now: Date }>('SELECT clock_timestamp() AS now'))[0]?.now),
    close,
  };
}
