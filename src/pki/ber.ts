import { encode } from './der.js';
import { PkiError } from './error.js';

const INDEFINITE = 0x80;
const CONSTRUCTED = 0x20;
const MAX_DEPTH = 32;

/**
 * The first element of `input` with its lengths as DER has them, and how many octets it took up. Bouncy Castle and
 * `openssl cms -stream` write PKCS#7 with indefinite lengths (X.690, 8.1.3.6). DER comes out as it went in.
 */
export function readBer(input: Buffer, depth = 0): { der: Buffer; length: number } {
  const [tag, first] = input;
  if (tag === undefined || first === undefined) throw damaged();
  if (depth > MAX_DEPTH) throw new PkiError('it is nested too deeply to be a certificate or PKCS#7');
  const octets = first > INDEFINITE ? first - INDEFINITE : 0;
  const start = 2 + octets;
  if (octets > 4 || start > input.length) throw damaged();
  const end = first === INDEFINITE ? undefined : start + (octets > 0 ? input.readUIntBE(2, octets) : first);
  if (end === undefined ? !(tag & CONSTRUCTED) : end > input.length) throw damaged();
  if (end !== undefined && !(tag & CONSTRUCTED)) return { der: encode(tag, input.subarray(start, end)), length: end };

  const children: Buffer[] = [];
  let at = start;
  while (end === undefined ? input[at] !== 0 || input[at + 1] !== 0 : at < end) {
    const child = readBer(input.subarray(at, end), depth + 1);
    children.push(child.der);
    at += child.length;
  }
  return { der: encode(tag, Buffer.concat(children)), length: end ?? at + 2 };
}

const damaged = (): PkiError => new PkiError('it is damaged or cut short');
