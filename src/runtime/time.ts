/** Milliseconds since 1970. Every time and duration in this code base is in milliseconds. */
export type Clock = () => number;

export const SECOND = 1000;
export const MINUTE = 60 * SECOND;
export const HOUR = 60 * MINUTE;
export const DAY = 24 * HOUR;

const UNITS: Record<string, number> = { y: 365 * DAY, d: DAY, h: HOUR, m: MINUTE, s: SECOND, ms: 1 };
const TERM = /(\d+(?:\.\d+)?) *(ms|[ydhms]) */g;

/** Reads `90s`, `1h30m`, `7d` or `10y`. Anything else gives undefined, a bare number too, since its unit is a guess. */
export function parseDuration(text: string): number | undefined {
  const terms = text.trim().toLowerCase();
  if (terms === '' || terms.length > 64 || terms.replace(TERM, '') !== '') return undefined;
  let total = 0;
  for (const [, amount, unit = ''] of terms.matchAll(TERM)) total += Number(amount) * (UNITS[unit] ?? 0);
  return Math.round(total);
}

/** The two largest units of a duration, such as `3d4h`. */
export function formatDuration(duration: number): string {
  let rest = Math.max(0, duration);
  const terms = Object.entries(UNITS).map(([unit, size]) => {
    const amount = Math.floor(rest / size);
    rest -= amount * size;
    return amount > 0 && (unit !== 'ms' || duration < SECOND) ? `${amount}${unit}` : '';
  });
  const first = terms.findIndex(Boolean);
  return first < 0 ? '0s' : terms.slice(first, first + 2).join('');
}

/** RFC 3339, to the second. */
export function formatTime(time: number): string {
  return new Date(time).toISOString().replace(/\.\d+Z$/, 'Z');
}

/** Certificates hold whole seconds. */
export function wholeSeconds(time: number): number {
  return Math.floor(time / SECOND) * SECOND;
}
