import { randomUUID } from 'node:crypto';
import { closeSync, linkSync, mkdirSync, openSync, rmSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import type Database from 'better-sqlite3';
import { connect, openDatabase } from './sqlite-database.js';

/** A database by its path. SQLite itself would go on writing, unseen, to a file that has been deleted or replaced. */
export interface SqliteFile {
  /** The statement, prepared once, on the file that is at the path now. */
  statement<Row = unknown>(sql: string): Database.Statement<unknown[], Row>;
  /** Runs `work` in one transaction. It takes its statements from its argument. */
  transaction(work: (statement: SqliteFile['statement']) => void): void;
  /** Reads every page, and throws if one is damaged. */
  verify(): Promise<void>;
  close(): Promise<void>;
}

/** Hears that the file was lost, and what was done about it. */
export type OnLoss = (what: string) => void;

const SIDE_FILES = ['-wal', '-shm'];

const stat = (path: string) => statSync(path, { throwIfNoEntry: false });

export async function openSqliteFile(
  file: string,
  migrations: readonly string[],
  onLoss?: OnLoss,
): Promise<SqliteFile> {
  let open = tracked(await openDatabase(file, migrations));

  function tracked(database: Database.Database) {
    const inodes = new Map(['', ...SIDE_FILES].map((suffix) => [suffix, stat(file + suffix)?.ino]));
    const statements = new Map<string, Database.Statement>();
    function statement<Row>(sql: string): Database.Statement<unknown[], Row> {
      const prepared = statements.get(sql) ?? database.prepare(sql);
      statements.set(sql, prepared);
      return prepared as Database.Statement<unknown[], Row>;
    }
    return { database, inodes, statement };
  }

  function current(): typeof open {
    const found = stat(file);
    const same = found !== undefined && found.ino === open.inodes.get('');
    if ((same && found.size > 0) || !open.database.open) return open;
    const copied = (!found || same) && copyBack(same);
    // The old file's write-ahead log must not be replayed into the new one.
    for (const suffix of SIDE_FILES) {
      if (stat(file + suffix)?.ino === open.inodes.get(suffix)) rmSync(file + suffix, { force: true });
    }
    const previous = open.database;
    open = tracked(connect(file, migrations));
    previous.close();
    const what = found ? (same ? 'emptied' : 'replaced') : 'removed';
    onLoss?.(`${file} was ${what} while in use; ${copied ? 'it has been written back' : 'what it held is lost'}`);
    return open;
  }

  /** Puts what the open connection can still read at the path, unless another process has put a file there first. */
  function copyBack(emptied: boolean): boolean {
    const draft = `${file}.${randomUUID()}.partial`;
    mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
    try {
      closeSync(openSync(draft, 'wx', 0o600));
      open.database.prepare('VACUUM INTO ?').run(draft);
      if (emptied && stat(file)?.size === 0) rmSync(file);
      linkSync(draft, file);
      return true;
    } catch (error) {
      // A removed file is still whole, so a failure such as a full disk is no reason to give it up.
      if (!emptied && !stat(file)) throw new Error(`${file} was removed, and cannot be written back`, { cause: error });
      if (stat(file)?.size === 0) rmSync(file);
      return false;
    } finally {
      rmSync(draft, { force: true });
    }
  }

  return {
    statement: (sql) => current().statement(sql),
    transaction(work) {
      const { database, statement } = current();
      database.transaction(() => work(statement)).immediate();
    },
    async verify() {
      const finding = current().database.pragma('quick_check(1)', { simple: true });
      if (finding === 'ok') return;
      throw new Error(`${file} is damaged; restore it from a backup`, { cause: String(finding).replaceAll('\n', ' ') });
    },
    close: async () => void open.database.close(),
  };
}
