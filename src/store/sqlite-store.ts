import { randomUUID } from 'node:crypto';
import { type OnLoss, openSqliteFile, type SqliteFile } from './sqlite-file.js';
import type { Change, Store, StoredValue } from './store.js';

const MIGRATIONS = [
  `CREATE TABLE records (
     kind TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, version TEXT NOT NULL, PRIMARY KEY (kind, name)
   ) STRICT, WITHOUT ROWID`,
];

const SELECT = 'SELECT name, value, version FROM records WHERE kind = ?';
const FIRST_PAGE = `${SELECT} ORDER BY name LIMIT ?`;
const NEXT_PAGE = `${SELECT} AND name > ? ORDER BY name LIMIT ?`;
const SCAN = 'SELECT name, value FROM records WHERE kind = @kind';
const NAMED = `${SCAN} AND name IN (SELECT value FROM json_each(@names))`;
const AFTER = `${SCAN} AND name > @after AND instr(value, @containing) ORDER BY name LIMIT 1000`;
const INSERT = 'INSERT INTO records VALUES (@kind, @name, @value, @next) ON CONFLICT DO NOTHING';
const UPDATE = `UPDATE records SET value = @value, version = @next
                WHERE kind = @kind AND name = @name AND version = @version`;
const DELETE = 'DELETE FROM records WHERE kind = @kind AND name = @name AND version = @version';

/** Gives a new version if the change was made. */
function make(statement: SqliteFile['statement'], kind: string, { name, value, version }: Change): string | undefined {
  const sql = value === undefined ? DELETE : version === undefined ? INSERT : UPDATE;
  const next = randomUUID();
  return statement(sql).run({ kind, name, value, version, next }).changes === 1 ? next : undefined;
}

export async function sqliteStore(file: string, onLoss?: OnLoss): Promise<Store> {
  const { statement, write, verify, close } = await openSqliteFile(file, MIGRATIONS, onLoss);
  return {
    get: async (kind, name) => statement<StoredValue>(`${SELECT} AND name = ?`).get(kind, name),
    list: async (kind) => statement<StoredValue>(`${SELECT} ORDER BY name`).all(kind),
    async *scan(kind, { names, containing = '' }) {
      const rows = (sql: string, values: object) =>
        statement<[string, string]>(sql)
          .raw()
          .all({ kind, ...values });
      if (names) return yield rows(NAMED, { names: JSON.stringify(names) });
      const after = (name = '') => rows(AFTER, { after: name, containing });
      for (let batch = after(); batch.length > 0; batch = after(batch.at(-1)?.[0])) yield batch;
    },
    page: async (kind, limit, after) =>
      after === undefined
        ? statement<StoredValue>(FIRST_PAGE).all(kind, limit)
        : statement<StoredValue>(NEXT_PAGE).all(kind, after, limit),
    put: (kind, name, value, version) => write((prepared) => make(prepared, kind, { name, value, version })),
    delete: (kind, name, version) => write((prepared) => make(prepared, kind, { name, version }) !== undefined),
    apply: (kind, changes) => write((prepared) => changes.map((change) => make(prepared, kind, change) !== undefined)),
    kinds: async () => statement<string>('SELECT DISTINCT kind FROM records').pluck().all(),
    verify,
    close,
  };
}
