import { isIPv4 } from 'node:net';
import type { z } from 'zod';
import { withDeadline } from './deadline.js';
import { type HttpRequest, readBody, send } from './http.js';
import { parsed } from './settings.js';
import { SECOND } from './time.js';

export type TextRequest = Omit<HttpRequest, 'signal'>;

export interface TextReply {
  readonly status: number;
  readonly body: string;
}

const TIMEOUT = 5 * SECOND;
const MAX_REPLY_BYTES = 256 * 1024;

/** One small HTTP exchange, bounded in time and size. No error holds the URL's query. */
export function requestText(url: URL, options: TextRequest = {}): Promise<TextReply> {
  return withDeadline(TIMEOUT, async (signal) => {
    const response = await send(url, { ...options, signal });
    return { status: response.statusCode ?? 0, body: await readBody(response, MAX_REPLY_BYTES) };
  }).catch((cause: unknown) => {
    throw new Error(`cannot read ${url.origin}${url.pathname}`, { cause });
  });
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
