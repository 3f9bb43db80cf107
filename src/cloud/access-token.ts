import { readFile } from 'node:fs/promises';
import { z } from 'zod';
import { CloudError } from '../../keystores/cloud-api.js';
import { requestText, type TextRequest } from '../runtime/http-text.js';
import { singleFlight } from '../runtime/once.js';
import { type Clock, SECOND } from '../runtime/time.js';
import { parseJson, quoted } from './reply.js';

/** Our OAuth 2.0 access token, however it is come by. */
export interface AccessTokens {
  get(): Promise<string>;
  /** The service no longer takes `token`. */
  forget(token: string): void;
}

export interface TokenRequest extends TextRequest {
  readonly url: URL;
}

/** RFC 6749, sections 5.1 and 5.2. Azure's metadata service gives the lifetime as a string. */
const granted = z.object({ access_token: z.string().regex(/^[!-~]+$/), expires_in: z.coerce.number().positive() });
const refused = z.object({ error: z.string(), error_description: z.string().optional() });

/** Keeps a token for half its life, and for the other half if no new one can be had. `remedy` goes in each error. */
export function accessTokens(request: () => Promise<TokenRequest>, remedy: string, clock: Clock): AccessTokens {
  let held: { token: string; renewAt: number; expiresAt: number } | undefined;

  async function renew(): Promise<string> {
    const { url, ...options } = await request();
    const askedAt = clock();
    const { status, body } = await requestText(url, options);
    const grant = granted.safeParse(parseJson(body)).data;
    if (status !== 200 || !grant) {
      const refusal = refused.safeParse(parseJson(body)).data;
      const reason = refusal ? `: ${quoted(refusal.error_description ?? refusal.error)}` : ', and no token';
      throw new CloudError(`${url.origin} answered with status ${status}${reason}`, status);
    }
    const life = grant.expires_in * SECOND;
    held = { token: grant.access_token, renewAt: askedAt + life / 2, expiresAt: askedAt + life };
    return held.token;
  }

  return {
    get: singleFlight(async () => {
      if (held && clock() < held.renewAt) return held.token;
      return renew().catch((cause: unknown) => {
        if (held && clock() < held.expiresAt) return held.token;
        throw new Error(`cannot get an access token (${remedy})`, { cause });
      });
    }),
    forget(token) {
      if (held?.token === token) held = undefined;
    },
  };
}

/** Read for each exchange, since the kubelet replaces a projected token. */
export async function readSubjectToken(file: string): Promise<string> {
  const token = (await readFile(file, 'utf8')).trim();
  if (token === '') throw new Error(`${file} is empty`);
  return token;
}

export function formPost(url: URL, fields: Record<string, string>): TokenRequest {
  const headers = { 'content-type': 'application/x-www-form-urlencoded' };
  return { url, method: 'POST', headers, body: new URLSearchParams(fields).toString() };
}
