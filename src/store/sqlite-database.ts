import { closeSync, existsSync, mkdirSync, openSync } from 'node:fs';
import { dirname } from 'node:path';
import { setTimeout as sleep } from 'node:timers/promises';
import Database from 'better-sqlite3';
import { pendingMigrations } from './migrations.js';

const BUSY_TIMEOUT = 5000;
const BUSY_PAUSE = 25;

/** {@link connect}, again if need be: of two processes that switch to WAL at once, SQLite fails one without waiting. */
export async function openDatabase(file: string, migrations: readonly string[]): Promise<Database.Database> {
  const deadline = performance.now() + BUSY_TIMEOUT;
  for (;;) {
    try {
      return connect(file, migrations);
    } catch (error) {
      if (!isBusy((error as Error).cause) || performance.now() >= deadline) throw error;
      await sleep(BUSY_PAUSE);
    }
  }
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
    throw new Error(`cannot open ${file}`, { cause });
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

const isBusy = (error: unknown): boolean =>
  error instanceof Database.SqliteError && error.code.startsWith('SQLITE_BUSY');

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
