import type { z } from 'zod';

export interface CloudRequest<T> {
  readonly method: 'GET' | 'POST' | 'DELETE';
  readonly path: string;
  readonly query?: Readonly<Record<string, string>>;
  readonly body?: object;
  /** What the caller's role must allow. A denial names it. */
  readonly permission: string;
  readonly reply: z.ZodType<T>;
  /** Whether a refusal that is no outage may pass by itself all the same. */
  retries?(error: CloudError): boolean;
}

/** A cloud's JSON API. A request that times out or meets an outage is sent again, so it must be harmless to repeat. */
export interface CloudApi {
  send<T>(request: CloudRequest<T>): Promise<T>;
}

/** The service answered, and the answer was no. */
export class CloudError extends Error {
  override readonly name = 'CloudError';

  constructor(
    message: string,
    readonly status: number,
    /** The service's own words for the cause, such as `NOT_FOUND`. A proxy's error page has none. */
    readonly codes: readonly string[] = [],
    readonly retryAfter = 0,
  ) {
    super(message);
  }
}

export const hasCode = (error: unknown, ...codes: string[]): boolean =>
  error instanceof CloudError && error.codes.some((code) => codes.includes(code));

/** For `catch`: a refusal with one of these codes becomes undefined. */
export const tolerate =
  (...codes: string[]) =>
  (error: unknown): undefined => {
    if (!hasCode(error, ...codes)) throw error;
    return undefined;
  };
