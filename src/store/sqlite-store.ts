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
/** A batch looks at no more records than this, however few of them are wanted. */
const SCAN_BATCH = 1000;
const BATCH_END = `SELECT max(name) FROM (${SCAN} AND name > @after ORDER BY name LIMIT ${SCAN_BATCH})`;
const BETWEEN = `${SCAN} AND name > @after AND name <= @end AND instr(value, @containing) ORDER BY name`;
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
      if (names) {
        for (let start = 0; start < names.length; start += SCAN_BATCH)
          yield rows(NAMED, { names: JSON.stringify(names.slice(start, start + SCAN_BATCH)) });
        return;
      }
      const endOf = (after: string) => statement<string | null>(BATCH_END).pluck().get({ kind, after });
      for (let after = '', end = endOf(after); end; after = end, end = endOf(after))
        yield rows(BETWEEN, { after, end, containing });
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
