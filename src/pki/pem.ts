import { PkiError } from './error.js';

export interface PemBlock {
  readonly label: string;
  readonly der: Buffer;
}

const BOUNDARY = /-----(BEGIN|END) ([A-Z0-9 ]{1,40})-----/g;

/**
 * The blocks of `text` that have one of `labels`. Text between blocks is ignored, as RFC 7468 asks. A block that is
 * cut short is an error whatever its label, since that is what a half-written file looks like.
 */
export function readPem(text: string, labels: readonly string[]): PemBlock[] {
  const blocks: PemBlock[] = [];
  let open: { label: string; start: number } | undefined;
  let end = 0;
  for (const { 0: boundary, 1: kind, 2: label = '', index } of text.matchAll(BOUNDARY)) {
    end = index + boundary.length;
    if (kind === 'BEGIN' && !open) {
      open = { label, start: end };
    } else if (kind === 'END' && open?.label === label) {
      if (labels.includes(label)) blocks.push({ label, der: decode(label, text.slice(open.start, index)) });
      open = undefined;
    } else {
      throw cutShort(open?.label ?? label);
    }
  }
  if (open) throw cutShort(open.label);
  if (text.includes('-----B', end)) throw cutShort('PEM');
  return blocks;
}

function cutShort(label: string): PkiError {
  return new PkiError(`a ${label} block is cut short: its BEGIN or END line is missing`);
}

function decode(label: string, body: string): Buffer {
  const base64 = body.replace(/\s+/g, '');
  const der = Buffer.from(base64, 'base64');
  // Node's decoder skips what it does not understand; encoding again shows whether it did.
  if (der.toString('base64') !== base64) throw new PkiError(`a ${label} block is not valid base64`);
  return der;
}

export function writePem(label: string, der: Buffer): string {
  const base64 = der.toString('base64');
  let pem = `-----BEGIN ${label}-----\n`;
  for (let at = 0; at < base64.length; at += 64) pem += `${base64.slice(at, at + 64)}\n`;
  return `${pem}-----END ${label}-----\n`;
}
