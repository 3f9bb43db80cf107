import { parseSettings, readSettings } from './parse.js';
import { type Config, configSchema, type Settings } from './schema.js';

/** The CA's configuration, from the path of a file or from settings in hand. With neither, it is all defaults. */
export function loadConfig(source: string | Settings = {}): Config {
  return typeof source === 'string'
    ? readSettings(configSchema, source)
    : parseSettings(configSchema, source, 'the configuration');
}
