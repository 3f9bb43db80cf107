import { isDeepStrictEqual } from 'node:util';
import { z } from 'zod';
import { readSettings } from '../config/parse.js';
import { explain } from '../runtime/errors.js';
import type { Log } from '../runtime/log.js';

/** Settings are applied only at the start. Whoever has edited them and sent SIGHUP must not think otherwise. */
export function warnOfChangedSettings(file: string | undefined, running: unknown, log: Log): void {
  if (file === undefined) return;
  try {
    if (!isDeepStrictEqual(readSettings(z.unknown(), file), running))
      log.warn({ file }, 'the settings have changed; restart to apply them');
  } catch (error) {
    log.warn({ file, cause: explain(error) }, 'the settings cannot be read, so a restart would fail');
  }
}
