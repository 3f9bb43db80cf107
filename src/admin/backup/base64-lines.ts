import { createReadStream } from 'node:fs';

// Lines of base64 in a file, numbered from 1. A line may be too long to hold, and may end in CRLF.

/** One line, with its end. */
export async function* encodeLine(chunks: AsyncIterable<Buffer> | Iterable<Buffer>): AsyncGenerator<string> {
  let rest = Buffer.alloc(0);
  for await (const chunk of chunks) {
    const bytes = Buffer.concat([rest, chunk]);
    const whole = bytes.length - (bytes.length % 3);
    rest = bytes.subarray(whole);
    yield bytes.toString('base64', 0, whole);
  }
  yield `${rest.toString('base64')}\n`;
}

/** One line's bytes, a chunk at a time. */
export async function* decodeLine(file: string, wanted: number, signal?: AbortSignal): AsyncGenerator<Buffer> {
  let rest = '';
  for await (const { line, text } of piecesFrom(file, wanted, signal)) {
    if (line > wanted) break;
    const held = rest + text;
    const whole = held.length - (held.length % 4);
    rest = held.slice(whole);
    yield Buffer.from(held.slice(0, whole), 'base64');
  }
  yield Buffer.from(rest, 'base64');
}

/** The bytes of each line from `first` on, a line at a time. */
export async function* decodeLinesFrom(file: string, first: number, signal?: AbortSignal): AsyncGenerator<Buffer> {
  let held = '';
  for await (const { text, ends } of piecesFrom(file, first, signal)) {
    held += text;
    if (!ends) continue;
    yield Buffer.from(held, 'base64');
    held = '';
  }
  if (held) yield Buffer.from(held, 'base64');
}

export async function hasLine(file: string, line: number): Promise<boolean> {
  for await (const { text } of piecesFrom(file, line)) if (text) return true;
  return false;
}

interface Piece {
  readonly line: number;
  readonly text: string;
  readonly ends: boolean;
}

async function* piecesFrom(file: string, first: number, signal?: AbortSignal): AsyncGenerator<Piece> {
  let line = 1;
  for await (const chunk of createReadStream(file, { encoding: 'latin1', signal })) {
    const texts: string[] = chunk.split('\n');
    for (const [index, text] of texts.entries()) {
      const ends = index < texts.length - 1;
      if (line >= first) yield { line, text, ends };
      if (ends) line++;
    }
  }
}
