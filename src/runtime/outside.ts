import { setTimeout as sleep } from 'node:timers/promises';
import { backoff } from './backoff.js';
import { formatDuration, SECOND } from './time.js';

export interface CallLimits {
  /** For one attempt. Its wait for a free slot may take as long again. */
  readonly timeout?: number;
  readonly attempts?: number;
  readonly concurrency?: number;
  /** The longest pause before the second attempt. It doubles for each one after that. */
  readonly pause?: number;
  /** False for a call that must not take effect twice. Otherwise one that times out is tried again. */
  readonly idempotent?: boolean;
  /** Whether some other failure may pass by itself. */
  readonly transient?: (error: unknown) => boolean;
  /** How long the dependency has asked us to wait after a failure. */
  readonly retryAfter?: (error: unknown) => number;
  /** On the monotonic clock. A call that is asked to wait past it fails at once. By default, when all attempts would end. */
  readonly deadline?: number;
}

/** Makes one call. `task` should stop when `signal` aborts. */
export type OutsideCall = <T>(
  task: (signal: AbortSignal) => Promise<T>,
  limits?: Omit<CallLimits, 'concurrency'>,
) => Promise<T>;

export class CallTimeout extends Error {
  override readonly name = 'CallTimeout';
}

const DEFAULTS = { timeout: 5 * SECOND, attempts: 3, concurrency: 16, pause: 200, transient: () => false };

/**
 * Bounds the calls to one dependency: how long each takes, how often it is tried, and how many run at once.
 *
 * @example const call = outsideCalls('the registry', { transient: isNetworkError });
 * await call((signal) => lookUp(name, { signal }));
 */
export function outsideCalls(name: string, shared: CallLimits = {}): OutsideCall {
  let free = shared.concurrency ?? DEFAULTS.concurrency;
  const waiting = new Set<() => void>();

  async function attempt<T>(task: (signal: AbortSignal) => Promise<T>, timeout: number): Promise<T> {
    const controller = new AbortController();
    let timer: NodeJS.Timeout | undefined;
    let start = (): void => {};
    try {
      return await new Promise<T>((resolve, reject) => {
        timer = setTimeout(() => {
          const error = new CallTimeout(`${name} did not answer within ${formatDuration(timeout)}`);
          reject(error);
          controller.abort(error);
        }, timeout);
        start = () => {
          free--;
          // Under a backlog, every call would otherwise begin with no time left, and none would end.
          timer?.refresh();
          Promise.resolve(controller.signal).then(task).then(resolve, reject);
        };
        if (free > 0) start();
        else waiting.add(start);
      });
    } finally {
      clearTimeout(timer);
      if (!waiting.delete(start)) releaseSlot();
    }
  }

  function releaseSlot(): void {
    free++;
    const [next] = waiting;
    if (next && waiting.delete(next)) next();
  }

  return async (task, own) => {
    const { timeout, attempts, pause, transient, idempotent = true, ...limits } = { ...DEFAULTS, ...shared, ...own };
    const { retryAfter, deadline = performance.now() + attempts * timeout } = limits;
    for (let made = 1; ; made++) {
      try {
        return await attempt(task, timeout);
      } catch (error) {
        if (made >= attempts || !(error instanceof CallTimeout ? idempotent : transient(error))) throw error;
        const asked = retryAfter?.(error) ?? 0;
        if (asked > 0 && performance.now() + asked > deadline) throw error;
        await sleep(asked + backoff(made, pause));
      }
    }
  };
}

const NETWORK_CODES = /^(ECONN(REFUSED|RESET|ABORTED)|EPIPE|ETIMEDOUT|E(HOST|NET)UNREACH|EAI_AGAIN)$/;

/** Whether a connection could not be made, or broke. */
export function isNetworkError(error: unknown): boolean {
  return error instanceof Error && NETWORK_CODES.test(String((error as NodeJS.ErrnoException).code));
}
