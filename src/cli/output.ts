import type { Certificate } from '../pki/certificate.js';
import { describeKey } from '../pki/signer.js';
import { formatDuration, formatTime } from '../runtime/time.js';

/** Text from a certificate or a caller must not be able to drive the terminal. */
export function printable(text: string): string {
  return text.replace(/[\p{Cc}\p{Cf}]/gu, (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`);
}

/** Prints a command's result: as JSON with `--json`, or else as `lines` gives it. */
export function report<T>({ json }: { json?: boolean }, result: T, lines: (result: T) => readonly string[]): void {
  const text = json ? JSON.stringify(result, null, 2) : lines(result).map(printable).join('\n');
  if (text !== '') console.log(text);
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

export interface CertificateSummary {
  readonly subject: string;
  readonly serial: string;
  readonly sha256: string;
  readonly keyType: string;
  readonly notBefore: string;
  readonly notAfter: string;
}

export function summarise({
  name,
  serial,
  fingerprint,
  publicKey,
  notBefore,
  notAfter,
}: Certificate): CertificateSummary {
  const keyType = describeKey(publicKey);
  return {
    subject: name,
    serial,
    sha256: fingerprint,
    keyType,
    notBefore: formatTime(notBefore),
    notAfter: formatTime(notAfter),
  };
}

export function describeCertificate({ subject, keyType, notAfter }: CertificateSummary, now: number): string {
  return `${subject}; ${keyType}; expires ${when(notAfter, now)}`;
}
