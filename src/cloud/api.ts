import { z } from 'zod';
import { type CloudApi, CloudError, type CloudRequest } from '../../keystores/cloud-api.js';
import { MIB, readBody, send } from '../runtime/http.js';
import { isNetworkError, outsideCalls } from '../runtime/outside.js';
import { SECOND } from '../runtime/time.js';
import type { AccessTokens } from './access-token.js';
import { parseJson, quoted } from './reply.js';

export interface CloudService {
  readonly name: string;
  readonly origin: string;
  readonly timeout: number;
  readonly tokens: AccessTokens;
}

const ATTEMPTS = 5;

/** Google has the cause in `status`, and Azure in `code` and `innererror`. */
const errorReply = z.object({
  error: z.object({
    message: z.string().default(''),
    status: z.unknown().optional(),
    code: z.unknown().optional(),
    innererror: z.object({ code: z.unknown().optional() }).nullish(),
  }),
});

function isOutage(error: unknown): boolean {
  if (error instanceof CloudError) return error.status === 429 || error.status >= 500;
  return isNetworkError(error) || (error instanceof Error && isOutage(error.cause));
}

/** A JSON API that takes a bearer token. */
export function cloudApi({ name, origin, timeout, tokens }: CloudService): CloudApi {
  const retryAfter = (error: unknown): number => (error instanceof CloudError ? error.retryAfter : 0);
  const call = outsideCalls(`${name} at ${origin}`, { timeout, attempts: ATTEMPTS, retryAfter });

  async function exchange<T>(request: CloudRequest<T>, signal: AbortSignal, mayRenew = true): Promise<T> {
    const { method, path, query, body, permission, reply } = request;
    const token = await tokens.get();
    const url = new URL(path, origin);
    url.search = new URLSearchParams(query).toString();
    const headers = { authorization: `Bearer ${token}`, ...(body && { 'content-type': 'application/json' }) };
    const response = await send(url, { method, headers, signal, body: body && JSON.stringify(body) }).catch(
      (cause: unknown) => Promise.reject(new Error(`cannot reach ${name} at ${origin}`, { cause })),
    );
    const status = response.statusCode ?? 0;
    const json = parseJson(await readBody(response, MIB));
    const result = status === 200 && json !== undefined ? reply.safeParse(json) : undefined;
    if (result?.success) return result.data;
    if (status === 401) {
      tokens.forget(token);
      if (mayRenew) return exchange(request, signal, false);
    }

    const error = errorReply.safeParse(json).data?.error;
    const codes = [error?.status, error?.code, error?.innererror?.code].filter((code) => typeof code === 'string');
    const needs = error && status === 403 ? `, which needs ${permission},` : '';
    const reason = error ? quoted(error.message) : `the reply is not ${name}'s; check the address ${origin}`;
    const wait = Number(response.headers['retry-after']) * SECOND || 0;
    throw new CloudError(`${name} answered ${method} ${path}${needs} with ${status}: ${reason}`, status, codes, wait);
  }

  return {
    send: (request) =>
      call((signal) => exchange(request, signal), {
        transient: (error) => isOutage(error) || (error instanceof CloudError && request.retries?.(error) === true),
      }),
  };
}
