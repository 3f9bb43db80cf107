import { stat } from 'node:fs/promises';
import { join } from 'node:path';
import { z } from 'zod';
import { watchedFiles, watchingBootstrap } from '../../access/envoy/bootstrap.js';
import { EMPTY_CONFIG, type EnvoyConfig } from '../../access/envoy/config.js';
import { codecOf } from '../../store/records.js';
import type { AgentContext } from '../context.js';
import { readIfThere, replaceFile } from '../identity/files.js';
import { type FilePermissions, makeDirectory, setPermissions } from '../permissions.js';

const SAVED = '.config.json';
const ADMIN = 'admin';

export const adminSocketIn = (directory: string): string => join(directory, ADMIN, 'envoy.sock');

/** A config whose files are in place. */
export interface Installed {
  readonly version: string;
  /** The `version_info` of each file, by its name. */
  readonly files: ReadonlyMap<string, string>;
}

/** The directory that Envoy starts from and watches. */
export interface EnvoyDirectory {
  installed(): Installed | undefined;
  install(version: string, json: string): Promise<void>;
}

const resources = z.array(z.record(z.string(), z.unknown()));
const envoyConfig = z.strictObject({ listeners: resources, clusters: resources, httpFilters: resources });
const saved = codecOf('envoy', z.strictObject({ version: z.string(), config: envoyConfig }));

/** `socket` is who may use SDS. That is Envoy, so the same accounts may read these files. */
export async function openEnvoyDirectory(
  { directory, sdsSocket, node }: { directory: string; sdsSocket: string; node: string },
  socket: FilePermissions,
  { problems }: Pick<AgentContext, 'problems'>,
): Promise<EnvoyDirectory> {
  const permissions = { ...socket, mode: socket.mode & 0o644 };
  let installed: Installed | undefined;

  /** A file that would not change is left alone, so a start needs no room on the disk and does not disturb Envoy. */
  async function put(name: string, content: string): Promise<void> {
    const path = join(directory, name);
    if ((await readIfThere(path))?.toString() === content) await setPermissions(path, permissions);
    else await replaceFile(directory, { name, content, permissions });
  }

  async function write(version: string, config: EnvoyConfig): Promise<void> {
    const files = watchedFiles(config, directory);
    // From here the files may be a mixture. If a write fails, the CA must send whichever version is then current.
    installed = undefined;
    for (const [name, text] of files) await put(name, text);
    installed = { version, files: new Map(files.map(([name, text]) => [name, JSON.parse(text).version_info])) };
  }

  await makeDirectory(join(directory, ADMIN));
  // Envoy makes its admin socket here. Whoever can read may also enter.
  await setPermissions(join(directory, ADMIN), { ...socket, mode: socket.mode | ((socket.mode & 0o440) >> 2) });

  await problems.watch('envoy-files', async () => {
    const text = (await readIfThere(join(directory, SAVED)))?.toString();
    const last = text === undefined ? undefined : saved.decode(SAVED, text);
    if (last) await write(last.version, last.config);
  });
  // Envoy needs them all at its start. Those of a config that cannot be read stay until the CA sends another.
  for (const [name, text] of watchedFiles(EMPTY_CONFIG, directory))
    if (!(await stat(join(directory, name)).catch(() => undefined))) await put(name, text);
  const admin = { address: { pipe: { path: adminSocketIn(directory), mode: socket.mode & 0o660 } } };
  await put('envoy.json', JSON.stringify({ ...watchingBootstrap({ node, sdsSocket, directory }), admin }, null, 2));

  return {
    installed: () => installed,
    async install(version, json) {
      const config = envoyConfig.safeParse(JSON.parse(json)).data;
      if (!config) throw new Error('the CA sent a config in a form that this release does not know; upgrade the agent');
      // First, so that the next start completes the set if a crash cuts it short.
      await put(SAVED, saved.encode({ version, config }));
      await write(version, config);
    },
  };
}
