import { request as httpRequest, type IncomingMessage } from 'node:http';
import { request as httpsRequest, type RequestOptions } from 'node:https';

// The transport under every HTTP client. It follows no redirect, since credentials would go with it.

export interface HttpRequest extends Omit<RequestOptions, 'timeout'> {
  readonly body?: string;
  /** The deadline, which covers reading the reply too. */
  readonly signal: AbortSignal;
}

const MIB = 1024 * 1024;

export function send(url: string | URL, { body, ...options }: HttpRequest): Promise<IncomingMessage> {
  const request = String(url).startsWith('https:') ? httpsRequest : httpRequest;
  return new Promise((resolve, reject) => request(url, options, resolve).on('error', reject).end(body));
}

export async function readBody(response: IncomingMessage, maxBytes: number): Promise<string> {
  const chunks: Buffer[] = [];
  let size = 0;
  for await (const chunk of response) {
    size += chunk.length;
    if (size > maxBytes) throw new Error(`the reply is longer than ${maxBytes / MIB} MiB`);
    chunks.push(chunk);
  }
  return Buffer.concat(chunks).toString();
}
