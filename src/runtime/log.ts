import { type Logger, pino, stdTimeFunctions } from 'pino';
import { lineOutput } from './line-output.js';

export type Log = Pick<Logger, 'debug' | 'info' | 'warn' | 'error'>;

export const LOG_LEVELS = ['debug', 'info', 'warn', 'error', 'silent'] as const;

/** One JSON line per event, on standard error. Standard output is kept for audit lines and command results. */
export function createLog(level: (typeof LOG_LEVELS)[number], base?: { worker: number }): Log {
  // A log that cannot be written has nowhere to say so, and must not take the CA down with it.
  const output = lineOutput(2);
  return pino(
    {
      level,
      base,
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    output,
  );
}

/** `log`, with `fields` in every line. */
export function withFields(log: Log, fields: object): Log {
  const at =
    (level: keyof Log) =>
    (first: unknown, message?: string): void =>
      typeof first === 'string' ? log[level](fields, first) : log[level]({ ...fields, ...(first as object) }, message);
  return { debug: at('debug'), info: at('info'), warn: at('warn'), error: at('error') };
}
