import { readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { parseDocument } from 'yaml';
import type { z } from 'zod';
import { explain, UsageError } from '../common/errors.js';
import { withBaseDirectory } from '../common/settings.js';
import { describeIssues } from './issues.js';

const MAX_FILE_BYTES = 4 * 1024 * 1024;

/** Checks settings against `schema`. Relative paths in them start at `directory`. `origin` names them in messages. */
export function parseSettings<T>(schema: z.ZodType<T>, settings: unknown, origin: string, directory = '.'): T {
  const result = withBaseDirectory(resolve(directory), () => schema.safeParse(settings));
  if (result.success) return result.data;
  throw new UsageError([`${origin} is not valid:`, ...describeIssues(result.error.issues, schema)].join('\n  '));
}

/** Reads a YAML or JSON file of settings. */
export function readSettings<T>(schema: z.ZodType<T>, file: string): T {
  let settings: unknown;
  try {
    settings = readYaml(readFileSync(file, 'utf8'));
  } catch (error) {
    throw new UsageError(`cannot read ${file}: ${explain(error)}`);
  }
  return parseSettings(schema, settings ?? {}, file, dirname(file));
}

function readYaml(text: string): unknown {
  if (text.length > MAX_FILE_BYTES) throw new Error(`it is larger than ${MAX_FILE_BYTES} bytes`);
  if (/[\0\uFFFD]/.test(text)) throw new Error('it is not UTF-8 text; save it as UTF-8');
  const document = parseDocument(text.replace(/\r\n?/g, '\n'), { merge: true });
  const [error] = document.errors;
  // The rest of the message quotes the line, which may hold a secret.
  if (error) throw new Error(error.message.replace(/:?\n[\s\S]*/, ''));
  // A key with nothing after it, as when its contents are commented out, counts as absent.
  return document.toJS({ reviver: (key, value) => (value === null && key !== '' ? undefined : value) });
}
