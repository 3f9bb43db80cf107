import { request as httpRequest, type IncomingMessage } from 'node:http';
import { request as httpsRequest } from 'node:https';
import { isIPv4 } from 'node:net';
import type { z } from 'zod';
import { parsed } from './settings.js';
import { SECOND } from './time.js';

export interface TextRequest {
  readonly method?: 'GET' | 'PUT';
  readonly headers?: Readonly<Record<string, string>>;
  /** PEM. Takes the place of the system's roots. */
  readonly ca?: string;
}

export interface TextReply {
  readonly status: number;
  readonly body: string;
}

const TIMEOUT = 5 * SECOND;
const MAX_REPLY_BYTES = 256 * 1024;

/** One small HTTP exchange, bounded in time and size. It follows no redirect, and no error holds the URL's query. */
export async function requestText(url: URL, options: TextRequest = {}): Promise<TextReply> {
  const signal = AbortSignal.timeout(TIMEOUT);
  const send = url.protocol === 'https:' ? httpsRequest : httpRequest;
  try {
    const reply = await new Promise<IncomingMessage>((resolve, reject) => {
      send(url, { ...options, signal }, resolve)
        .on('error', reject)
        .end();
    });
    const chunks: Buffer[] = [];
    let size = 0;
    for await (const chunk of reply) {
      size += chunk.length;
      if (size > MAX_REPLY_BYTES) throw new Error(`the reply is over ${MAX_REPLY_BYTES} bytes`);
      chunks.push(chunk);
    }
    return { status: reply.statusCode ?? 0, body: Buffer.concat(chunks).toString() };
  } catch (error) {
    const cause = signal.aborted ? `no answer within ${TIMEOUT / SECOND}s` : error;
    throw new Error(`cannot read ${url.origin}${url.pathname}`, { cause });
  }
}

/** The body of a 200 reply. Any other status is an error. */
export async function fetchText(url: URL, options?: TextRequest): Promise<string> {
  const { status, body } = await requestText(url, options);
  if (status !== 200) throw new Error(`${url.origin}${url.pathname} answered with status ${status}`);
  return body;
}

function parseHttpUrl(text: string): URL {
  const url = URL.canParse(text) ? new URL(text) : undefined;
  if (url?.protocol !== 'http:' && url?.protocol !== 'https:') throw new Error('must be an http:// or https:// URL');
  if (url.username || url.password) throw new Error('must not hold a user name or password');
  return url;
}

/** A URL whose answers can be believed: HTTPS, or plain HTTP that never leaves this machine. */
export function parseSecureUrl(text: string): URL {
  const url = parseHttpUrl(text);
  const { protocol, hostname: host } = url;
  const loopback = host === 'localhost' || host === '[::1]' || (isIPv4(host) && host.startsWith('127.'));
  if (protocol !== 'https:' && !loopback) throw new Error('must use https://, unless it is on loopback');
  return url;
}

function originOf({ href, origin }: URL): string {
  if (href !== `${origin}/`) throw new Error(`must have no path or query, as in ${origin}`);
  return origin;
}

export const secureUrl: z.ZodType<string, string> = parsed((text) => parseSecureUrl(text).href);
export const secureOrigin: z.ZodType<string, string> = parsed((text) => originOf(parseSecureUrl(text)));
export const httpOrigin: z.ZodType<string, string> = parsed((text) => originOf(parseHttpUrl(text)));
