/** A call to an API server that failed. */
export class KubernetesError extends Error {
  override readonly name = 'KubernetesError';
  /** How long the server has asked us to wait before the next try. Zero if it has not. */
  readonly retryAfter: number;

  constructor(
    message: string,
    /** The HTTP status, or undefined if no answer came. A write with no answer may still have been applied. */
    readonly status?: number,
    /** The API's own word for it, such as `AlreadyExists` or `Conflict`. */
    readonly reason?: string,
    options?: ErrorOptions & { retryAfter?: number },
  ) {
    super(message, options);
    this.retryAfter = options?.retryAfter ?? 0;
  }

  /** Whether the same call may succeed a moment later. */
  get transient(): boolean {
    return this.status === undefined || this.status === 429 || this.status >= 500;
  }
}

/** @example if (hasStatus(error, 409)) return 'someone else was first'; */
export function hasStatus(error: unknown, ...statuses: number[]): error is KubernetesError {
  return error instanceof KubernetesError && error.status !== undefined && statuses.includes(error.status);
}

export const retryAfterOf = (error: unknown): number => (error instanceof KubernetesError ? error.retryAfter : 0);
