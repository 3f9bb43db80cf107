import { execFile } from 'node:child_process';
import { chmod, chown, mkdir } from 'node:fs/promises';
import { dirname, resolve } from 'node:path';
import { promisify } from 'node:util';
import { UsageError } from '../runtime/errors.js';
import { SECOND } from '../runtime/time.js';
import type { PermissionSettings } from './settings.js';

/** Who may use a key file or a socket. An ID of -1 leaves that of the agent. */
export interface FilePermissions {
  readonly uid: number;
  readonly gid: number;
  readonly mode: number;
}

export const PRIVATE: FilePermissions = { uid: -1, gid: -1, mode: 0o600 };

/** A group is named to give it access, so `groupMode` is then the default. */
export async function resolvePermissions(
  { owner, group, mode }: PermissionSettings,
  groupMode: number,
): Promise<FilePermissions> {
  return {
    uid: await idOf('passwd', owner),
    gid: await idOf('group', group),
    mode: mode ?? (group === undefined ? PRIVATE.mode : groupMode),
  };
}

async function idOf(database: 'passwd' | 'group', name: string | number | undefined): Promise<number> {
  if (name === undefined) return -1;
  if (/^\d+$/.test(String(name))) return Number(name);
  try {
    const { stdout } = await promisify(execFile)('getent', [database, String(name)], { timeout: 10 * SECOND });
    return Number(stdout.split(':')[2]);
  } catch {
    const kind = database === 'passwd' ? 'user' : 'group';
    throw new UsageError(`cannot find the ${kind} ${JSON.stringify(name)}; create it, or give its number`);
  }
}

export async function setPermissions(path: string, { uid, gid, mode }: FilePermissions): Promise<void> {
  if (uid !== -1 || gid !== -1) {
    await chown(path, uid, gid).catch((cause: unknown) => {
      throw new UsageError('cannot set that owner or group; run as root, or name only a group that the agent is in', {
        cause,
      });
    });
  }
  await chmod(path, mode);
}

/** What this creates can be entered by all, whatever the umask, so that the mode of each file alone decides. */
export async function makeDirectory(path: string): Promise<void> {
  const first = await mkdir(resolve(path), { recursive: true });
  for (let made = resolve(path); first && made.startsWith(first); made = dirname(made)) await chmod(made, 0o755);
}
