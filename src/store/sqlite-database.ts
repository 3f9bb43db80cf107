import { closeSync, existsSync, mkdirSync, openSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Database from 'better-sqlite3';
import { pendingMigrations } from './migrations.js';

export const BUSY_TIMEOUT = 5000;
const LONGEST_PAUSE = 25;

export interface SqliteReader {
  /** The statement, prepared once. */
  statement<Row = unknown>(sql: string): Database.Statement<unknown[], Row>;
  /** Reads every page, and throws if one is damaged. */
  verify(): Promise<void>;
}

/** Tries again while another connection holds the lock. Unlike SQLite's own wait, it leaves the event loop free. */
export async function retryWhileBusy<T>(attempt: () => T, deadline = performance.now() + BUSY_TIMEOUT): Promise<T> {
  for (let pause = 1; ; pause = Math.min(2 * pause, LONGEST_PAUSE)) {
    try {
      return attempt();
    } catch (error) {
      if (!isBusy(error) || performance.now() >= deadline) throw error;
      await sleep(pause);
    }
  }
}

/** {@link connect}, again if need be: of two processes that switch to WAL at once, SQLite fails one without waiting. */
export function openDatabase(file: string, migrations: readonly string[]): Promise<Database.Database> {
  return retryWhileBusy(() => connect(file, migrations));
}

/** Opens a database that several processes may share, and brings it up to date. */
export function connect(file: string, migrations: readonly string[]): Database.Database {
  let database: Database.Database | undefined;
  try {
    mkdirSync(dirname(file), { recursive: true, mode: 0o700 });
    createPrivately(file);
    database = new Database(file, { timeout: BUSY_TIMEOUT });
    database.pragma('journal_mode = WAL');
    database.pragma('synchronous = FULL');
    migrate(database, migrations);
    return database;
  } catch (cause) {
    database?.close();
    const denied = cause instanceof Database.SqliteError && cause.code === 'SQLITE_CANTOPEN';
    throw new Error(`cannot open ${file}${denied ? '; check that this user owns it' : ''}`, { cause });
  }
}

/** For a file that another connection looks after. It is not created, upgraded or written back. */
export function openReadOnly(file: string): SqliteReader {
  try {
    return readerOf(new Database(file, { readonly: true, timeout: BUSY_TIMEOUT }));
  } catch (cause) {
    throw new Error(`cannot open ${file}`, { cause });
  }
}

export function readerOf(database: Database.Database): SqliteReader {
  const statements = new Map<string, Database.Statement>();
  return {
    statement<Row>(sql: string) {
      const prepared = statements.get(sql) ?? database.prepare(sql);
      statements.set(sql, prepared);
      return prepared as Database.Statement<unknown[], Row>;
    },
    async verify() {
      const finding = database.pragma('quick_check(1)', { simple: true });
      if (finding === 'ok') return;
      const cause = String(finding).replaceAll('\n', ' ');
      throw new Error(`${database.name} is damaged; restore it from a backup`, { cause });
    },
  };
}

/** Runs `work` in one transaction, or throws at once if another connection is writing. */
export function writeNow<T>(database: Database.Database, work: () => T): T {
  database.exec('PRAGMA busy_timeout = 0');
  try {
    return database.transaction(work).immediate();
  } finally {
    database.exec(`PRAGMA busy_timeout = ${BUSY_TIMEOUT}`);
  }
}

/** With a write-ahead log, even an idle connection holds a lock that rules out an exclusive one. */
export function isOpenElsewhere(file: string): boolean {
  if (!existsSync(file)) return false;
  const database = new Database(file, { timeout: 0 });
  try {
    database.exec('PRAGMA locking_mode = EXCLUSIVE; BEGIN EXCLUSIVE; ROLLBACK');
    return false;
  } catch (error) {
    if (isBusy(error)) return true;
    throw new Error(`cannot open ${file}`, { cause: error });
  } finally {
    database.close();
  }
}

function isBusy(error: unknown): boolean {
  if (error instanceof Database.SqliteError) return error.code.startsWith('SQLITE_BUSY');
  return error instanceof Error && isBusy(error.cause);
}

/** An existing file is left unopened, because closing any descriptor of it would drop this process's locks on it. */
function createPrivately(file: string): void {
  try {
    closeSync(openSync(file, 'wx', 0o600));
  } catch (error) {
    if ((error as NodeJS.ErrnoException).code !== 'EEXIST') throw error;
  }
}

function migrate(database: Database.Database, migrations: readonly string[]): void {
  const version = (): number => database.pragma('user_version', { simple: true }) as number;
  if (version() === migrations.length) return;
  const apply = database.transaction(() => {
    for (const migration of pendingMigrations(migrations, version())) database.exec(migration);
    database.pragma(`user_version = ${migrations.length}`);
  });
  apply.immediate();
}
