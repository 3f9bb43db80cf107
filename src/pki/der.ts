import { PkiError } from './error.js';

// The small part of DER (X.690) that the per-request path needs.

export const BOOLEAN = 0x01;
export const INTEGER = 0x02;
export const BIT_STRING = 0x03;
export const OCTET_STRING = 0x04;
export const OID = 0x06;
export const UTC_TIME = 0x17;
export const GENERALIZED_TIME = 0x18;
export const SEQUENCE = 0x30;
export const SET = 0x31;

/** The tag `[n]` on a constructed value. */
export const tagged = (n: number): number => 0xa0 + n;

export interface Element {
  readonly tag: number;
  /** Tag, length and content. */
  readonly bytes: Buffer;
  readonly content: Buffer;
}

/** Reads the elements of one level in order. It never recurses or copies, so its cost is bounded by its input. */
export class DerReader {
  #offset = 0;

  constructor(private readonly input: Buffer) {}

  /** Reads into the one SEQUENCE that `bytes` must be. */
  static sequence(bytes: Buffer): DerReader {
    const outer = new DerReader(bytes);
    const inner = outer.enter(SEQUENCE);
    outer.end();
    return inner;
  }

  next(tag: number): Element {
    const element = this.optional(tag);
    if (!element) throw malformed('an element is missing or has the wrong type');
    return element;
  }

  optional(tag: number): Element | undefined {
    return this.input[this.#offset] === tag ? this.any() : undefined;
  }

  enter(tag: number): DerReader {
    return new DerReader(this.next(tag).content);
  }

  /** An INTEGER that is not negative, without its sign octet. */
  unsigned(): Buffer {
    const { content } = this.next(INTEGER);
    const [first, second] = content;
    if (first === undefined || first >= 0x80) throw malformed('an integer is empty or negative');
    if (first !== 0 || second === undefined) return content;
    if (second < 0x80) throw malformed('an integer is padded');
    return content.subarray(1);
  }

  /** A BIT STRING of whole octets. */
  bits(): Buffer {
    const { content } = this.next(BIT_STRING);
    if (content[0] !== 0) throw malformed('a bit string is not whole octets');
    return content.subarray(1);
  }

  rest(): Element[] {
    const elements: Element[] = [];
    while (this.#offset < this.input.length) elements.push(this.any());
    return elements;
  }

  end(): void {
    if (this.#offset !== this.input.length) throw malformed('there is data after the last element');
  }

  any(): Element {
    const start = this.#offset;
    const tag = this.input[start];
    let length = this.input[start + 1];
    if (tag === undefined || length === undefined) throw malformed('it is cut short');
    if ((tag & 0x1f) === 0x1f) throw malformed('a tag has several octets');
    let content = start + 2;
    if (length >= 0x80) {
      const octets = length - 0x80;
      if (octets < 1 || octets > 3 || content + octets > this.input.length) throw malformed('a length is unusable');
      length = this.input.readUIntBE(content, octets);
      if (lengthOctets(length) !== octets) throw malformed('a length is padded');
      content += octets;
    }
    this.#offset = content + length;
    if (this.#offset > this.input.length) throw malformed('it is cut short');
    return {
      tag,
      bytes: this.input.subarray(start, this.#offset),
      content: this.input.subarray(content, this.#offset),
    };
  }
}

function malformed(cause: string): PkiError {
  return new PkiError(`malformed DER: ${cause}`);
}

/** How many octets follow the first one of a length. */
function lengthOctets(length: number): number {
  return length < 0x80 ? 0 : length < 0x100 ? 1 : length < 0x10000 ? 2 : 3;
}

export function encode(tag: number, ...parts: readonly Uint8Array[]): Buffer {
  const length = parts.reduce((sum, part) => sum + part.length, 0);
  const octets = lengthOctets(length);
  const output = Buffer.allocUnsafe(2 + octets + length);
  output[0] = tag;
  output[1] = octets === 0 ? length : 0x80 + octets;
  if (octets > 0) output.writeUIntBE(length, 2, octets);
  let offset = 2 + octets;
  for (const part of parts) {
    output.set(part, offset);
    offset += part.length;
  }
  return output;
}

export const ZERO: Buffer = Buffer.of(0);

/** The shortest INTEGER for a big-endian magnitude. */
export function encodeUnsigned(magnitude: Uint8Array): Buffer {
  const first = magnitude.findIndex((octet) => octet !== 0);
  const digits = first < 0 ? ZERO : magnitude.subarray(first);
  return (digits[0] ?? 0) >= 0x80 ? encode(INTEGER, ZERO, digits) : encode(INTEGER, digits);
}

/** RFC 5280, 4.1.2.5: UTCTime through 2049, GeneralizedTime after, both in whole seconds. */
export function encodeTime(time: number): Buffer {
  const digits = `${new Date(time).toISOString().slice(0, 19).replace(/\D/g, '')}Z`;
  return digits < '2050'
    ? encode(UTC_TIME, Buffer.from(digits.slice(2)))
    : encode(GENERALIZED_TIME, Buffer.from(digits));
}

export const hex = (text: string): Buffer => Buffer.from(text, 'hex');
