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

export async function postgresStore(url: Secret): Promise<Store> {
  const { query, close } = await openDatabase(url, { name: 'records', migrations: MIGRATIONS });
  return {
    get: async (kind, name) => (await query<StoredValue>(`${SELECT} AND name = $2`, [kind, name]))[0],
    list: (kind) => query(`${SELECT} ORDER BY name`, [kind]),
    async put(kind, name, value, version) {
      const next = [kind, name, value, randomUUID()];
      const [written] = await (version === undefined
        ? query<{ version: string }>(INSERT, next)
        : query<{ version: string }>(UPDATE, [...next, version]));
      return written?.version;
    },
    delete: async (kind, name, version) => (await query(DELETE, [kind, name, version])).length === 1,
    kinds: async () =>
      (await query<{ kind: string }>('SELECT DISTINCT kind FROM castellan_records')).map(({ kind }) => kind),
    now: async () => Number((await query<{ now: Date }>('SELECT clock_timestamp() AS now'))[0]?.now),
    close,
  };
}
