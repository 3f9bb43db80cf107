import { randomBytes } from 'node:crypto';
import { lstat, open, readdir, readFile, readlink, rename, rm, stat, symlink } from 'node:fs/promises';
import { dirname, join } from 'node:path';
import { type FilePermissions, makeDirectory, setPermissions } from '../permissions.js';

// The files are links through `..data`, itself a link to a directory, as in a Kubernetes volume. One rename therefore
// replaces them all, and a crash at any point leaves either the old set or the new.

export const CURRENT = '..data';
/** Names a version of the set, or something that is about to be renamed. */
const VERSION_NAME = /^\.\.[0-9a-f]{16}$/;

export interface File {
  readonly name: string;
  readonly content: string | Buffer;
  readonly permissions: FilePermissions;
}

/** Replaces `files` as one unit. Those with a leading dot get no link of their own. The caller holds the lock. */
export async function replaceFiles(directory: string, files: readonly File[]): Promise<void> {
  const names = files.map(({ name }) => name).filter((name) => !name.startsWith('.'));
  await linkThroughCurrent(directory, names);
  const previous = await targetOf(directory, CURRENT);
  const version = await writeVersion(directory, files);
  await link(directory, CURRENT, version);
  await sync(directory);
  // The set before stays until the next, for a reader that has just resolved `..data`. It may hold the same key, so
  // it goes at once if the owner or mode has changed.
  const permissionsOf = (set: string): Promise<string> => describePermissions(join(directory, set), names);
  const kept = previous && (await permissionsOf(previous)) === (await permissionsOf(version)) ? previous : undefined;
  for (const name of await readdir(directory)) {
    if (VERSION_NAME.test(name) && name !== version && name !== kept)
      await rm(join(directory, name), { recursive: true, force: true });
  }
}

/** The name of the set that the current one replaced, if that is still there. */
export async function previousVersion(directory: string): Promise<string | undefined> {
  const current = await targetOf(directory, CURRENT);
  const entries = await readdir(directory, { withFileTypes: true });
  return entries.find((entry) => entry.isDirectory() && VERSION_NAME.test(entry.name) && entry.name !== current)?.name;
}

/** Replaces a file that stands alone. */
export async function replaceFile(directory: string, { name, ...file }: File): Promise<void> {
  const temporary = join(directory, `${name}.draft`);
  await rm(temporary, { force: true });
  await writeDurably(temporary, file);
  await rename(temporary, join(directory, name));
  await sync(directory);
}

export function readIfThere(file: string): Promise<Buffer | undefined> {
  return readFile(file).catch((error: NodeJS.ErrnoException) => {
    if (error.code === 'ENOENT') return undefined;
    throw error;
  });
}

/** Plain files cannot be replaced together. So they first become links, one by one, to copies of themselves. */
async function linkThroughCurrent(directory: string, names: readonly string[]): Promise<void> {
  const targets = await Promise.all(names.map((name) => targetOf(directory, name)));
  // A copy of the directory may have followed the link.
  const flattened = (await lstat(join(directory, CURRENT)).catch(() => undefined))?.isDirectory();
  if (!flattened && names.every((name, index) => targets[index] === join(CURRENT, name))) return;

  const copies: File[] = [];
  for (const name of names) {
    const content = await readIfThere(join(directory, name));
    if (!content) continue;
    const { uid, gid, mode } = await stat(join(directory, name));
    const owners = process.getuid?.() === 0 ? { uid, gid } : { uid: -1, gid: -1 };
    copies.push({ name, content, permissions: { ...owners, mode: mode & 0o777 } });
  }
  const version = await writeVersion(directory, copies);
  if (flattened) await rename(join(directory, CURRENT), join(directory, newName()));
  await link(directory, CURRENT, version);
  await sync(directory);
  for (const name of names) await link(directory, name, join(CURRENT, name));
  await sync(directory);
}

async function writeVersion(directory: string, files: readonly File[]): Promise<string> {
  const version = newName();
  const path = join(directory, version);
  try {
    await makeDirectory(path);
    for (const file of files) await writeDurably(join(path, file.name), file);
    await sync(path);
    await sync(dirname(path));
    return version;
  } catch (error) {
    await rm(path, { recursive: true, force: true });
    throw error;
  }
}

async function describePermissions(directory: string, names: readonly string[]): Promise<string> {
  const found = await Promise.all(names.map((name) => stat(join(directory, name)).catch(() => undefined)));
  return found.map((file) => [file?.uid, file?.gid, file?.mode]).join();
}

const newName = (): string => `..${randomBytes(8).toString('hex')}`;

const targetOf = (directory: string, name: string): Promise<string | undefined> =>
  readlink(join(directory, name)).catch(() => undefined);

async function link(directory: string, name: string, target: string): Promise<void> {
  const temporary = join(directory, newName());
  await symlink(target, temporary);
  await rename(temporary, join(directory, name));
}

async function writeDurably(path: string, { content, permissions }: Omit<File, 'name'>): Promise<void> {
  const handle = await open(path, 'wx', 0o600);
  try {
    await handle.writeFile(content);
    await setPermissions(path, permissions);
    await handle.sync();
  } finally {
    await handle.close();
  }
}

async function sync(directory: string): Promise<void> {
  const handle = await open(directory, 'r');
  await handle.sync().finally(() => handle.close());
}
