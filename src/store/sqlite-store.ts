import { randomUUID } from 'node:crypto';
import { type OnLoss, openSqliteFile } from './sqlite-file.js';
import type { Store, StoredValue } from './store.js';

const MIGRATIONS = [
  `CREATE TABLE records (
     kind TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, version TEXT NOT NULL, PRIMARY KEY (kind, name)
   ) STRICT, WITHOUT ROWID`,
];

const SELECT = 'SELECT name, value, version FROM records WHERE kind = ?';
const INSERT = 'INSERT INTO records VALUES (@kind, @name, @value, @next) ON CONFLICT DO NOTHING';
const UPDATE = `UPDATE records SET value = @value, version = @next
                WHERE kind = @kind AND name = @name AND version = @version`;
const DELETE = 'DELETE FROM records WHERE kind = ? AND name = ? AND version = ?';

export async function sqliteStore(file: string, onLoss?: OnLoss): Promise<Store> {
  const { statement, verify, close } = await openSqliteFile(file, MIGRATIONS, onLoss);
  return {
    get: async (kind, name) => statement<StoredValue>(`${SELECT} AND name = ?`).get(kind, name),
    list: async (kind) => statement<StoredValue>(`${SELECT} ORDER BY name`).all(kind),
    async put(kind, name, value, version) {
      const next = randomUUID();
      const { changes } = statement(version === undefined ? INSERT : UPDATE).run({ kind, name, value, version, next });
      return changes === 1 ? next : undefined;
    },
    delete: async (kind, name, version) => statement(DELETE).run(kind, name, version).changes === 1,
    kinds: async () => statement<string>('SELECT DISTINCT kind FROM records').pluck().all(),
    verify,
    close,
  };
}
