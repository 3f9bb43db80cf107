import { PkiError } from './error.js';

export interface PemBlock {
  readonly label: string;
  readonly der: Buffer;
}

const BOUNDARY = /-----(BEGIN|END) ([A-Z0-9 ]{1,40})-----/g;

/** What looks like text between blocks, but is a certificate or a key in another form. To pass over one could drop a root. */
const STRAYS: readonly (readonly [RegExp, string])[] = [
  // biome-ignore lint/suspicious/noControlCharactersInRegex: these are what binary data is known by
  [/-\x00+-\x00+-/, 'UTF-16, as Windows PowerShell writes with > and >>; save it as PEM, in plain text (UTF-8)'],
  // biome-ignore lint/suspicious/noControlCharactersInRegex: the OID of a name's attribute
  [/\x06\x03U\x04/, 'binary DER; save it as PEM, with `openssl x509 -inform der`'],
  [/LS0tLS1CRUdJT/, 'PEM that is itself in base64, as in a Secret; decode it with `base64 -d`'],
  [
    /MI[IH][A-Za-z0-9+/]{57}/,
    'base64 whose BEGIN and END lines are missing or damaged; each is in capitals, between five hyphens',
  ],
];

/**
 * The blocks of `text` that have one of `labels`. Text between blocks is ignored, as RFC 7468 asks. A block that is
 * cut short is an error whatever its label, since that is what a half-written file looks like.
 */
export function readPem(text: string, labels: readonly string[]): PemBlock[] {
  const blocks: PemBlock[] = [];
  let open: { label: string; start: number } | undefined;
  let end = 0;
  for (const { 0: boundary, 1: kind, 2: label = '', index } of text.matchAll(BOUNDARY)) {
    if (!open && kind === 'BEGIN') refuseStrays(text.slice(end, index));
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
  refuseStrays(text.slice(end));
  if (text.includes('-----B', end)) throw cutShort('PEM');
  return blocks;
}

function refuseStrays(text: string): void {
  const [, what] = STRAYS.find(([pattern]) => pattern.test(text)) ?? [];
  if (what) throw new PkiError(`it holds ${what}`);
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
