import type { CertificateSummary } from '../admin/certificate-summary.js';
import { formatDuration } from '../runtime/time.js';

/** Text from a certificate or a caller must not be able to drive the terminal. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}]/gu, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/** Prints a command's result: as JSON with `--json`, or else as `lines` gives it. */
export function report<T>({ json }: { json?: boolean }, result: T, lines: (result: T) => readonly string[]): void {
  const text = json ? JSON.stringify(result, null, 2) : lines(result).map(printable).join('\n');
  if (text !== '') console.log(text);
}

/** What the operator should know beside the result. It goes to standard error, so that scripts can read the result. */
export function note(notes: readonly string[], label: 'Note' | 'Warning' = 'Note'): void {
  for (const text of notes) console.error(printable(`${label}: ${text}.`));
}

/** Rows with their columns lined up. */
export function table(rows: readonly (readonly string[])[]): string[] {
  const widths: number[] = [];
  for (const row of rows)
    for (const [column, cell] of row.entries()) widths[column] = Math.max(widths[column] ?? 0, cell.length);
  return rows.map((row) =>
    row
      .map((cell, column) => cell.padEnd(widths[column] ?? 0))
      .join('  ')
      .trimEnd(),
  );
}

/** A time from a report, with how far off it is. */
export function when(time: string, now: number): string {
  const gap = Date.parse(time) - now;
  return `${time} (${gap >= 0 ? `in ${formatDuration(gap)}` : `${formatDuration(-gap)} ago`})`;
}

export function describeCertificate({ subject, keyType, notAfter }: CertificateSummary, now: number): string {
  return `${subject}; ${keyType}; expires ${when(notAfter, now)}`;
}
