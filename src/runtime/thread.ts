import { parentPort, Worker, type WorkerOptions } from 'node:worker_threads';

// Calls from one thread to another. Both ends load this file, so it imports nothing of ours.

type Calls<T> = Record<keyof T, (...args: never[]) => unknown>;

/** The functions of `T`, which run in another thread. */
export interface Thread<T extends Calls<T>> {
  /** Gives one of the functions. Its arguments and its result are copied. */
  remote<Name extends keyof T>(name: Name): (...args: Parameters<T[Name]>) => Promise<Awaited<ReturnType<T[Name]>>>;
  /** Ends the thread at once. Calls under way fail, and so do later ones. */
  close(): Promise<void>;
}

export interface ThreadOptions extends Pick<WorkerOptions, 'workerData' | 'resourceLimits'> {
  /** Hears what the thread passes to {@link notify}. */
  readonly onNotice?: (notice: string) => void;
}

interface Call {
  readonly id: number;
  readonly name: PropertyKey;
  readonly args: never[];
}

/** A structured clone would drop an error's code, and all of one that is not a native error, such as SQLite's. */
interface Failure {
  readonly message: string;
  readonly code?: string;
  readonly cause?: Failure;
}

interface Answer {
  readonly id: number;
  readonly value?: unknown;
  readonly failure?: Failure;
}

/**
 * Runs `file`, which must call {@link answerCalls}, in a thread that starts at the first call. If the thread dies, as
 * of lack of memory, the calls under way fail and the next starts another.
 */
export function startThread<T extends Calls<T>>(
  title: string,
  file: string,
  { onNotice, ...options }: ThreadOptions = {},
): Thread<T> {
  const waiting = new Map<number, (answer: Omit<Answer, 'id'>) => void>();
  let worker: Worker | undefined;
  let calls = 0;
  let closed = false;

  function start(): Worker {
    let cause: Failure = { message: 'it was stopped' };
    // The flags of a program that embeds the CA are not for this thread, and --input-type would keep it from starting.
    return new Worker(file, { ...options, execArgv: [] })
      .on('message', (message: Answer | string) =>
        typeof message === 'string' ? onNotice?.(message) : waiting.get(message.id)?.(message),
      )
      .on('error', (error) => {
        cause = toFailure(error);
      })
      .on('exit', () => {
        worker = undefined;
        for (const answer of waiting.values()) answer({ failure: { message: `${title} ended`, cause } });
      });
  }

  const call = (name: keyof T, args: unknown[]) =>
    new Promise<never>((resolve, reject) => {
      if (closed) throw new Error(`${title} was stopped`);
      const id = calls++;
      worker ??= start();
      worker.postMessage({ id, name, args });
      waiting.set(id, ({ value, failure }) => {
        waiting.delete(id);
        if (failure) reject(toError(failure));
        else resolve(value as never);
      });
    });

  return {
    remote:
      (name) =>
      (...args) =>
        call(name, args),
    async close() {
      closed = true;
      await worker?.terminate();
    },
  };
}

/** In the thread: answers each call with the function of that name. A call that waits does not hold up the next. */
export function answerCalls<T extends Calls<T>>(functions: () => T | Promise<T>): void {
  parentPort?.on('message', async ({ id, name, args }: Call) => {
    try {
      parentPort?.postMessage({ id, value: await (await functions())[name as keyof T](...args) });
    } catch (error) {
      parentPort?.postMessage({ id, failure: toFailure(error) });
    }
  });
}

/** In the thread: tells {@link ThreadOptions.onNotice}. */
export function notify(notice: string): void {
  parentPort?.postMessage(notice);
}

function toFailure(error: unknown): Failure {
  if (!(error instanceof Error)) return { message: String(error) };
  const { message, code, cause } = error as NodeJS.ErrnoException;
  return { message, code, cause: cause === undefined ? undefined : toFailure(cause) };
}

function toError({ message, code, cause }: Failure): Error {
  return Object.assign(new Error(message, cause && { cause: toError(cause) }), code && { code });
}
