import { readFileSync } from 'node:fs';
import { dirname, resolve } from 'node:path';
import { parseDocument, visit, type YAMLError } from 'yaml';
import type { z } from 'zod';
import { explain, UsageError } from '../runtime/errors.js';
import { withBaseDirectory } from '../runtime/settings.js';
import { describeIssues, plainMessage } from './issues.js';

const MAX_FILE_BYTES = 4 * 1024 * 1024;

/** Checks settings against `schema`. Relative paths in them start at `directory`. `origin` names them in messages. */
export function parseSettings<T>(schema: z.ZodType<T>, settings: unknown, origin: string, directory = '.'): T {
  const result = withBaseDirectory(resolve(directory), () => schema.safeParse(settings, { error: plainMessage }));
  if (result.success) return result.data;
  throw new UsageError([`${origin} is not valid:`, ...describeIssues(result.error.issues, schema)].join('\n  '));
}

/** Reads a YAML or JSON file of settings. */
export function readSettings<T>(schema: z.ZodType<T>, file: string): T {
  const settings = reading(file, () => readYaml(readFileSync(file, 'utf8')));
  return parseSettings(schema, settings, file, dirname(file));
}

/** The settings in the text of `file`, unchecked. */
export function settingsIn(text: string, file: string): unknown {
  return reading(file, () => readYaml(text));
}

function reading(file: string, read: () => unknown): unknown {
  try {
    return read() ?? {};
  } catch (error) {
    throw new UsageError(`cannot read ${file}: ${explain(error)}`);
  }
}

function readYaml(text: string): unknown {
  if (text.length > MAX_FILE_BYTES) throw new Error(`it is larger than ${MAX_FILE_BYTES} bytes`);
  if (/[\0\uFFFD]/.test(text)) throw new Error('it is not UTF-8 text; save it as UTF-8');
  const source = text.replace(/\r\n?/g, '\n');
  const document = parseDocument(source, { merge: true, prettyErrors: false, logLevel: 'error' });
  const [error] = [...document.errors, ...document.warnings];
  if (error) throw faultAt(source, error.pos[0], causeOf(error));
  visit(document, {
    Alias(_key, alias) {
      if (!alias.resolve(document)) throw faultAt(source, alias.range?.[0], 'a value that starts with * needs quotes');
    },
  });
  return withoutEmptyKeys(document.toJS());
}

/** The library quotes the text at fault, which may be a secret, after a colon. */
function causeOf({ code, message }: YAMLError): string {
  if (code === 'MULTIPLE_DOCS') return 'a second document begins; keep only one';
  if (code === 'TAG_RESOLVE_FAILED') return 'a value that starts with ! needs quotes';
  if (code === 'BAD_DQ_ESCAPE') return 'a backslash in double quotes starts an escape; use single quotes';
  return message.replace(/: [\s\S]*/, '');
}

/** What comes along when settings are copied from a web page, and is hard to tell from the YAML error. */
const PASTED: readonly (readonly [RegExp, string])[] = [
  [/^\s*```/, 'remove the Markdown fence'],
  [/^\s*\/\//, 'a comment starts with #'],
  [/\u00A0/, 'replace the no-break space with a plain one'],
];

function faultAt(source: string, offset: number | undefined, cause: string): Error {
  const line = source.slice(0, offset).split('\n').length;
  const [, remedy] = PASTED.find(([sign]) => sign.test(source.split('\n')[line - 1] ?? '')) ?? [];
  return new Error(`line ${line}: ${remedy ?? cause}`);
}

/**
 * A key with nothing after it, as when its contents are commented out, counts as absent. Not so inside a list: there
 * it may be what limits a verifier or a rule, and to drop it would admit more callers.
 */
function withoutEmptyKeys(value: unknown): unknown {
  if (typeof value !== 'object' || value === null || Array.isArray(value)) return value;
  const entries = Object.entries(value).filter(([, child]) => child !== null);
  return Object.fromEntries(entries.map(([key, child]) => [key, withoutEmptyKeys(child)]));
}
