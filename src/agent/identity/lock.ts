import { writeFile } from 'node:fs/promises';
import { join } from 'node:path';
import Database from 'better-sqlite3';

/**
 * Keeps every other agent and `enroll` out of `directory`, and gives a function that unlocks it. Node has no flock, so this
 * borrows SQLite's: the kernel holds it, which means that it works between containers and never outlives a crash.
 */
export async function lockDirectory(directory: string): Promise<() => void> {
  const file = join(directory, '.lock');
  // Whoever can read the file can hold it. One that exists is not opened: closing it would drop this process's lock.
  await writeFile(file, '', { flag: 'wx', mode: 0o600 }).catch((error: NodeJS.ErrnoException) => {
    if (error.code !== 'EEXIST') throw error;
  });
  const database = new Database(file, { timeout: 0 });
  try {
    database.exec('PRAGMA journal_mode = MEMORY; BEGIN EXCLUSIVE');
  } catch (error) {
    database.close();
    if (!(error instanceof Database.SqliteError) || error.code !== 'SQLITE_BUSY') throw error;
    throw new Error('another castellan agent or enroll is working there; stop it, or choose another directory');
  }
  return () => void database.close();
}
