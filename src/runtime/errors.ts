/** Why a request got no certificate. Each kind maps to one gRPC status. */
export type RefusalKind = 'unauthenticated' | 'denied' | 'invalid' | 'unavailable' | 'overloaded' | 'internal';

/**
 * A request that gets no certificate. `reason` is a stable code, and `message` goes to the caller. Anything the
 * caller should not learn goes in `cause`, which only the audit log shows.
 *
 * @example throw new Refusal('unauthenticated', 'token_expired', 'the token has expired');
 */
export class Refusal extends Error {
  override readonly name = 'Refusal';

  constructor(
    readonly kind: RefusalKind,
    readonly reason: string,
    message: string,
    options?: ErrorOptions,
  ) {
    super(message, options);
  }
}

/** Bad usage or configuration. Commands exit 2. */
export class UsageError extends Error {
  override readonly name = 'UsageError';
}

/** Nothing automatic can mend this. Commands exit 3. */
export class NeedsOperator extends Error {
  override readonly name = 'NeedsOperator';
}

export function exitCodeOf(error: unknown): number {
  if (error instanceof UsageError) return 2;
  return error instanceof NeedsOperator ? 3 : 1;
}

/** An error's message, followed by those of its causes. */
export function explain(error: unknown): string {
  if (!(error instanceof Error)) return String(error);
  const own = error instanceof AggregateError && !error.message ? error.errors.map(explain).join('; ') : error.message;
  return error.cause === undefined ? own : `${own}: ${explain(error.cause)}`;
}
