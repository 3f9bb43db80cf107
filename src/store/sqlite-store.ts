import { randomUUID } from 'node:crypto';
import { openDatabase } from './sqlite-database.js';
import type { Store, StoredValue } from './store.js';

const MIGRATIONS = [
  `CREATE TABLE records (
     kind TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, version TEXT NOT NULL, PRIMARY KEY (kind, name)
   ) STRICT, WITHOUT ROWID`,
];

export async function sqliteStore(file: string): Promise<Store> {
  const database = await openDatabase(file, MIGRATIONS);
  const select = 'SELECT name, value, version FROM records WHERE kind = ?';
  const get = database.prepare<string[], StoredValue>(`${select} AND name = ?`);
  const list = database.prepare<string[], StoredValue>(`${select} ORDER BY name`);
  const insert = database.prepare('INSERT INTO records VALUES (@kind, @name, @value, @next) ON CONFLICT DO NOTHING');
  const update = database.prepare(
    'UPDATE records SET value = @value, version = @next WHERE kind = @kind AND name = @name AND version = @version',
  );
  const remove = database.prepare('DELETE FROM records WHERE kind = ? AND name = ? AND version = ?');
  const kinds = database.prepare<[], string>('SELECT DISTINCT kind FROM records').pluck();

  return {
    get: async (kind, name) => get.get(kind, name),
    list: async (kind) => list.all(kind),
    async put(kind, name, value, version) {
      const next = randomUUID();
      const { changes } = (version === undefined ? insert : update).run({ kind, name, value, version, next });
      return changes === 1 ? next : undefined;
    },
    delete: async (kind, name, version) => remove.run(kind, name, version).changes === 1,
    kinds: async () => kinds.all(),
    close: async () => void database.close(),
  };
}
