import { readFileSync } from 'node:fs';
import { resolve } from 'node:path';
import { z } from 'zod';
import { parseSpiffeId, parseTrustDomain } from '../pki/spiffe-id.js';
import { type Address, parseAddress } from './address.js';
import { explain } from './errors.js';
import { createLog } from './log.js';
import { DAY, formatDuration, parseDuration, SECOND } from './time.js';

// The field types that settings are written in.

let baseDirectory = '.';

/** Runs a synchronous parse with relative paths starting at `directory`. zod has no per-parse context to carry it. */
export function withBaseDirectory<T>(directory: string, parse: () => T): T {
  baseDirectory = directory;
  try {
    return parse();
  } finally {
    baseDirectory = '.';
  }
}

/** A string that `parse` turns into something else. What `parse` throws becomes the message. */
export function parsed<T>(parse: (text: string) => T, text: z.ZodString = z.string()): z.ZodType<T, string> {
  return text.transform((value, context) => {
    try {
      return parse(value);
    } catch (error) {
      context.addIssue({ code: 'custom', message: explain(error) });
      return z.NEVER;
    }
  });
}

export const path: z.ZodType<string, string> = z
  .string()
  .min(1)
  .transform((value) => resolve(baseDirectory, value));

export const LONGEST_DURATION = 100 * 365 * DAY;
const DURATION_HELP = 'a duration needs a unit, as in 90s, 15m, 24h or 7d';

const warnedOf = new Set<string>();

/** It has a log of its own, since settings are read before there is one. Beside hours or seconds, M is plainly minutes. */
function warnOfMonths(text: string): void {
  if (!text.includes('M') || /[hs]/i.test(text) || warnedOf.has(text)) return;
  warnedOf.add(text);
  createLog('warn').warn(
    `in the duration ${text.trim()}, M is read as minutes; write m for minutes, or give months in days, as in 90d`,
  );
}

export function readDuration(text: string, shortest: number = SECOND): number {
  const value = parseDuration(text);
  if (value === undefined) throw new Error(`cannot read ${JSON.stringify(text)}: ${DURATION_HELP}`);
  warnOfMonths(text);
  if (value < shortest) throw new Error(`must be at least ${formatDuration(shortest)}`);
  if (value > LONGEST_DURATION) throw new Error(`must be at most ${formatDuration(LONGEST_DURATION)}`);
  return value;
}

export function duration(shortest: number = SECOND): z.ZodType<number, string> {
  return parsed((text) => readDuration(text, shortest), z.string({ error: DURATION_HELP }));
}

export const address: z.ZodType<Address, string> = parsed(parseAddress);
export const spiffeId = parsed(parseSpiffeId);
export const trustDomain = parsed(parseTrustDomain);

/** Gives a secret's value. A file is read afresh each time, so a replaced secret is picked up. */
export type Secret = () => string;

export const secret = z
  .union([z.string().min(1), z.strictObject({ file: path }), z.strictObject({ env: z.string().min(1) })], {
    error: 'give the secret itself, { file: PATH } or { env: NAME }',
  })
  .transform((source): Secret => {
    if (typeof source === 'string') return () => source;
    return () => {
      const value = 'file' in source ? readFileSync(source.file, 'utf8').trim() : process.env[source.env];
      if (value) return value;
      throw new Error('file' in source ? `${source.file} is empty` : `environment variable ${source.env} is not set`);
    };
  });
