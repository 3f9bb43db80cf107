import { destination, type Logger, pino, stdTimeFunctions } from 'pino';

export type Log = Pick<Logger, 'debug' | 'info' | 'warn' | 'error'>;

export const LOG_LEVELS = ['debug', 'info', 'warn', 'error', 'silent'] as const;

/** One JSON line per event, on standard error. Standard output is kept for audit lines and command results. */
export function createLog(level: (typeof LOG_LEVELS)[number]): Log {
  const output = destination({ dest: 2, sync: true, maxLength: 1024 * 1024 });
  // A log that cannot be written has nowhere to say so, and must not take the CA down with it.
  output.on('error', () => {});
  return pino(
    {
      level,
      base: undefined,
      timestamp: stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
    },
    output,
  );
}
