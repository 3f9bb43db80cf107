import { randomUUID } from 'node:crypto';
import { closeSync, linkSync, mkdirSync, openSync, rmSync, statSync } from 'node:fs';
import { dirname } from 'node:path';
import type Database from 'better-sqlite3';
import { oneAtATime } from '../runtime/once.js';
import {
  BUSY_TIMEOUT,
  connect,
  openDatabase,
  readerOf,
  retryWhileBusy,
  type SqliteReader,
  writeNow,
} from './sqlite-database.js';

/** A database by its path. SQLite itself would go on writing, unseen, to a file that has been deleted or replaced. */
export interface SqliteFile extends SqliteReader {
  /**
   * Runs `work` in one transaction, after the writes that were asked for before it. It takes its statements from its
   * argument. If another process is writing, it waits for up to {@link BUSY_TIMEOUT} from the call.
   */
  write<T>(work: (statement: SqliteReader['statement']) => T): Promise<T>;
  /** Waits for the writes under way. */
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
  const inTurn = oneAtATime();

  function tracked(database: Database.Database) {
    const inodes = new Map(['', ...SIDE_FILES].map((suffix) => [suffix, stat(file + suffix)?.ino]));
    return { database, inodes, ...readerOf(database) };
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
    verify: async () => current().verify(),
    write(work) {
      const deadline = performance.now() + BUSY_TIMEOUT;
      function attempt() {
        const { database, statement } = current();
        return writeNow(database, () => work(statement));
      }
      return inTurn(() => retryWhileBusy(attempt, deadline));
    },
    close: () => inTurn(() => void open.database.close()),
  };
}
