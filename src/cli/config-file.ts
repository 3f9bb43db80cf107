import { existsSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { parseSettings, readSettings } from '../config/parse.js';
import { type Config, configSchema } from '../config/schema.js';
import { note } from './output.js';

export interface ConfigFile {
  /** As written. The file is read only once, since it may be a pipe. */
  readonly settings: unknown;
  /** Where relative paths start. */
  readonly directory: string;
  readonly config: Config;
  /** For when the command has ended. If it ran on defaults and made a data directory, this warns of that. */
  warnIfCreated(): void;
}

/** A forgotten or empty file means another CA than the one that was meant, so defaults are never used in silence. */
export function readConfigFile(file: string | undefined): ConfigFile {
  const settings = file === undefined ? {} : readSettings(z.unknown(), file);
  const directory = resolve(dirname(file ?? '.'));
  const config = parseSettings(configSchema, settings, file ?? 'the configuration', directory);
  const { dataDir } = config;
  const [onDefaults, existed] = [isDeepStrictEqual(settings, {}), existsSync(dataDir)];
  const using = `so this uses the defaults, and the data directory ${dataDir}${existed ? '' : ' (not there yet)'}`;
  if (file === undefined) note([`there is no --config, ${using}`]);
  else if (onDefaults) note([`${file} is empty, ${using}`], 'Warning');

  function warnIfCreated(): void {
    if (!onDefaults || existed || !existsSync(dataDir)) return;
    const remedy = 'If you meant one that you have already, remove that directory, and name its settings with --config';
    note([`this made a new data directory, ${dataDir}, for a CA of its own. ${remedy}`], 'Warning');
  }
  return { settings, directory, config, warnIfCreated };
}
