import { request as httpRequest, type IncomingMessage } from 'node:http';
import { request as httpsRequest, type RequestOptions } from 'node:https';

// The transport under every HTTP client. It follows no redirect, since credentials would go with it.

export interface HttpRequest extends Omit<RequestOptions, 'timeout'> {
  readonly body?: string;
  /** The deadline, which covers reading the reply too. */
  readonly signal: AbortSignal;
}

export class ReplyTooLong extends Error {
  override readonly name = 'ReplyTooLong';
}

export const MIB = 1024 * 1024;
const NEWLINE = 0x0a;

export function send(url: string | URL, { body, ...options }: HttpRequest): Promise<IncomingMessage> {
  const request = String(url).startsWith('https:') ? httpsRequest : httpRequest;
  // As in Go, every certificate in a CA file is a trust anchor. Node alone wants a self-signed one.
  const trust = { allowPartialTrustChain: Boolean(options.ca) };
  return new Promise((resolve, reject) =>
    request(url, { ...options, ...trust }, resolve)
      .on('error', reject)
      .end(body),
  );
}

export async function readBody(response: IncomingMessage, maxBytes: number): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of response) {
    size += chunk.length;
    if (size > maxBytes) throw new ReplyTooLong(`the reply is longer than ${maxBytes / MIB} MiB`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}

/** The lines of a reply that need never end. `maxBytes` is for each. */
export async function* readLines(response: IncomingMessage, maxBytes: number): AsyncGenerator<string> {
  let pieces: Buffer[] = [];
  let size = 0;
  for await (const chunk of response as AsyncIterable<Buffer>) {
    for (let start = 0; start < chunk.length; ) {
      const end = chunk.indexOf(NEWLINE, start) + 1 || chunk.length;
      pieces.push(chunk.subarray(start, end));
      size += end - start;
      start = end;
      if (size > maxBytes) throw new ReplyTooLong(`a line of the reply is longer than ${maxBytes / MIB} MiB`);
      if (chunk[end - 1] !== NEWLINE) continue;
      yield Buffer.concat(pieces).toString();
      [pieces, size] = [[], 0];
    }
  }
  if (size > 0) yield Buffer.concat(pieces).toString();
}
