import { statSync } from 'node:fs';
import { readFile } from 'node:fs/promises';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { parseSettings, settingsIn } from '../config/parse.js';
import { type Config, configSchema } from '../config/schema.js';
import type { Context } from '../runtime/context.js';
import type { Stop } from '../runtime/repeat.js';
import { SECOND } from '../runtime/time.js';
import { watched } from '../runtime/watched-files.js';

/** The settings that take effect without a restart. */
const RELOADED = ['policy', 'admin'];
const POLL_INTERVAL = SECOND / 2;

export interface Reloading {
  readonly file: string;
  /** As they were written at the start. */
  readonly settings: unknown;
  /** Where relative paths start. */
  readonly directory: string;
  /** Takes the settings of the start with the new policy and roles, as written and as checked. */
  apply(settings: unknown, config: Config): void;
}

export interface Reloader {
  /** Reads the file now. */
  reload(): Promise<void>;
  readonly stop: Stop;
}

function split(settings: unknown): { reloaded: object; fixed: object } {
  const entries = Object.entries(z.record(z.string(), z.unknown()).parse(settings));
  const part = (reloaded: boolean) =>
    Object.fromEntries(entries.filter(([key]) => RELOADED.includes(key) === reloaded));
  return { reloaded: part(true), fixed: part(false) };
}

/** Follows policy and admin roles in the configuration file. A pipe can be read only once, and is not followed. */
export function followConfigFile(
  { file, settings, directory, apply }: Reloading,
  { log, problems, repeat }: Pick<Context, 'log' | 'problems' | 'repeat'>,
): Reloader | undefined {
  if (statSync(file, { throwIfNoEntry: false })?.isFile() === false) return undefined;
  const atStart = split(settings);
  let inForce = atStart.reloaded;

  function load(text: string): void {
    const written = settingsIn(text, file);
    // All of it, or a misspelt `policy` would read as no policy.
    parseSettings(configSchema, written, file, directory);
    const { reloaded, fixed } = split(written);
    const isEmpty = isDeepStrictEqual(written, {});
    if (isEmpty && !isDeepStrictEqual(inForce, {})) throw new Error(`${file} is empty; for no rules, write policy: []`);
    if (!isDeepStrictEqual(fixed, atStart.fixed))
      log.warn({ file }, 'the settings have changed; restart to apply them');
    if (isDeepStrictEqual(reloaded, inForce)) return;
    const merged = { ...atStart.fixed, ...reloaded };
    apply(merged, parseSettings(configSchema, merged, `until a restart applies the rest of it, ${file}`, directory));
    inForce = reloaded;
    log.info({ file }, 'reloaded policy and admin roles');
  }

  const read = (): Promise<string | Error> =>
    readFile(file, 'utf8').catch((error: Error) => new Error(`cannot read ${file}: ${error.message}`));

  function take(content: string | Error): void {
    try {
      if (content instanceof Error) throw content;
      load(content);
      problems.clear('config');
    } catch (cause) {
      problems.report('config', new Error('policy and admin roles stay as they were', { cause }));
    }
  }

  let poll = watched(read, take);
  return {
    async reload() {
      // A new watcher takes what it first reads, without waiting for that to settle.
      poll = watched(read, take);
      await poll();
    },
    stop: repeat(POLL_INTERVAL, () => poll()),
  };
}
