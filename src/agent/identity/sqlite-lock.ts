import { closeSync, constants, fstatSync, ftruncateSync, openSync } from 'node:fs';
import { join } from 'node:path';
import { readIfThere } from './files.js';

// Release 0.1.0 locks a directory by opening `.lock` as an empty SQLite database, in an exclusive transaction.

/** The first of the bytes that SQLite locks. */
const PENDING_BYTE = 0x40000000;
/** Zeros are no SQLite header, and take no room on a full disk. */
const NOT_A_DATABASE_BYTES = 512;

/** Keeps such an agent out, and gives a function that lets it in again. Undefined if one is there already. */
export async function excludeSqliteLockers(directory: string): Promise<(() => void) | undefined> {
  const file = openSync(join(directory, '.lock'), constants.O_RDWR | constants.O_CREAT | constants.O_NOFOLLOW, 0o600);
  let isOpen = true;
  function readmit(): void {
    if (!isOpen) return;
    isOpen = false;
    ftruncateSync(file, 0);
    closeSync(file);
  }
  try {
    // First, so that one which starts now either fails or is seen.
    ftruncateSync(file, NOT_A_DATABASE_BYTES);
    return (await isLockedBySqlite(fstatSync(file, { bigint: true }).ino)) ? void readmit() : readmit;
  } catch (error) {
    readmit();
    throw error;
  }
}

/** The device is not compared: on btrfs and overlayfs, /proc/locks and stat give different ones. */
async function isLockedBySqlite(inode: bigint): Promise<boolean> {
  const locks = String((await readIfThere('/proc/locks')) ?? '');
  return new RegExp(`POSIX +ADVISORY +WRITE .*:${inode} ${PENDING_BYTE} `).test(locks);
}
